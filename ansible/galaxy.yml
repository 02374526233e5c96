namespace: nova_mig
name: deploy
version: 1.0.0
readme: README.md
description: Installs, upgrades and removes nova-mig on OpenStack compute hosts
authors:
  - The nova-mig maintainers
license:
  - Apache-2.0
tags:
  - cloud
  - linux
