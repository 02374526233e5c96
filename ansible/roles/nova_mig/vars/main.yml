_nova_mig_compiles: "{{ nova_mig_url | length > 0 or nova_mig_wheel.endswith('.whl') }}"
_nova_mig_to_run:
  Debian: [libvirt0, python3-venv]
  RedHat: [libvirt-libs]
_nova_mig_to_build:
  Debian: [gcc, git, libvirt-dev, pkg-config, python3-dev, python3-venv]
  RedHat: [gcc, git, libvirt-devel, pkgconf-pkg-config, python3-devel]

_nova_mig_conf: /etc/nova-mig/nova-mig.conf
_nova_mig_mark: "# Written by the role nova_mig. Change the inventory, and not this file."
_nova_mig_installed: /usr/local/sbin/nova-mig
# Each version gets a folder of its own, so that one which fails to build leaves the last alone.
_nova_mig_versions: /opt/nova-mig.d
_nova_mig_folder: "{{ _nova_mig_versions }}/{{ nova_mig_version_key }}"
_nova_mig_new: "{{ _nova_mig_folder }}/{{ 'usr/local/sbin' if nova_mig_image else 'bin' }}/nova-mig"
_nova_mig_trial: ["--config-file", "{{ nova_mig_scratch.path }}/nova-mig.conf"]
_nova_mig_in_image: >-
  {{ [nova_mig_engine, 'run', '--rm', '--privileged', '--volume', '/:/host', nova_mig_image,
  'nova-mig', 'install', '--container', nova_mig_image] }}
_nova_mig_install: >-
  {{ _nova_mig_in_image + ['--root', '/host'] if nova_mig_image else [_nova_mig_new, 'install'] }}
_nova_mig_baseline: /var/lib/nova-mig/audit-before-ansible.json
_nova_mig_unseen_before_nova: [nova.conf, libvirt, Placement]
