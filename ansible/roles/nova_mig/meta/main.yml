galaxy_info:
  author: The nova-mig maintainers
  description: Installs nova-mig, and takes each card to its declared layout
  license: Apache-2.0
  min_ansible_version: "2.15"
