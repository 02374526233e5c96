_nova_mig_compiles: "{{ nova_mig_url | length > 0 or nova_mig_wheel.endswith('.whl') }}"
# RHEL 9's python3 is 3.9. It has 3.11 from 9.2, and 3.12 from 9.4 and in CentOS Stream.
_nova_mig_el9_python: >-
  {{ 'python3.11' if ansible_facts.distribution_version in ['9.2', '9.3'] else 'python3.12' }}
_nova_mig_is_el9: >-
  {{ ansible_facts.os_family == 'RedHat' and ansible_facts.distribution_major_version == '9' }}
# A Python from elsewhere has no package, and brings its own headers.
_nova_mig_python_packages: >-
  {{ [nova_mig_python] | select('match', '/usr/bin/python3[.0-9]*$') | map('basename') | list }}
# Kolla's libvirt asks for SASL, and has the plugins only in its own containers.
_nova_mig_to_run:
  Debian: >-
    {{ ['libsasl2-modules', 'libvirt0'] + _nova_mig_python_packages | map('regex_replace', '$', '-venv') | list }}
  RedHat: "{{ ['cyrus-sasl-md5', 'cyrus-sasl-scram', 'libvirt-libs'] + _nova_mig_python_packages }}"
_nova_mig_to_build:
  Debian: >-
    {{ ['gcc', 'git', 'libvirt-dev', 'pkg-config']
    + _nova_mig_python_packages | map('regex_replace', '$', '-dev') | list }}
  RedHat: >-
    {{ ['gcc', 'git', 'libvirt-devel', 'pkgconf-pkg-config']
    + _nova_mig_python_packages | map('regex_replace', '$', '-devel') | list }}

_nova_mig_conf: /etc/nova-mig/nova-mig.conf
_nova_mig_mark: "# Written by the role nova_mig. Change the inventory, and not this file."
_nova_mig_installed: /usr/local/sbin/nova-mig
# Each version gets a folder of its own, so that one which fails to build leaves the last alone.
_nova_mig_versions: /opt/nova-mig.d
_nova_mig_folder: "{{ _nova_mig_versions }}/{{ nova_mig_version_key }}"
_nova_mig_new: "{{ _nova_mig_folder }}/{{ 'usr/local/sbin' if nova_mig_image else 'bin' }}/nova-mig"
_nova_mig_trial: ["--config-file", "{{ nova_mig_scratch.path }}/nova-mig.conf"]
_nova_mig_in_image: >-
  {{ [nova_mig_engine, 'run', '--rm', '--privileged', '--volume', '/:/host',
  '--env', 'NOVA_MIG_ENGINE=' ~ nova_mig_engine, nova_mig_image,
  'nova-mig', 'install', '--container', nova_mig_image] }}
_nova_mig_install: >-
  {{ _nova_mig_in_image + ['--root', '/host'] if nova_mig_image else [_nova_mig_new, 'install'] }}
_nova_mig_baseline: /var/lib/nova-mig/audit-before-ansible.json
_nova_mig_unseen_before_nova: [nova.conf, libvirt, Placement]

_nova_mig_progress: /var/lib/nova-mig/maintenance-{{ nova_mig_maintenance }}
_nova_mig_ways:
  cold: [--migrate=cold]
  live: [--migrate=live]
  live-or-cold: [--migrate=live, --or-cold]
_nova_mig_for_the_host: >-
  {{ [nova_mig_hypervisor, '--reason=' ~ nova_mig_maintenance, '--format=json']
  + nova_mig_admin_flags }}
# A server that goes to a host which is done need not move again.
_nova_mig_done: >-
  {{ [] if ansible_check_mode
  else ansible_play_hosts_all[: ansible_play_hosts_all.index(inventory_hostname)]
  | map('extract', hostvars, 'nova_mig_hypervisor') | list }}
_nova_mig_vacate: >-
  {{ [nova_mig_admin_command, 'vacate'] + _nova_mig_for_the_host
  + _nova_mig_ways[nova_mig_migrate] + _nova_mig_done | map('regex_replace', '^', '--prefer=') | list
  + (['--any-driver'] if nova_mig_break_guests | bool else []) + nova_mig_vacate_flags }}
_nova_mig_plan: "{{ nova_mig_planned.stdout | from_json }}"
_nova_mig_with_driver: >-
  {{ nova_mig_foreseen.stdout | from_json if 'stdout' in nova_mig_foreseen
  else {'findings': [], 'unchecked': []} }}
_nova_mig_broken_guests: >-
  {{ _nova_mig_with_driver.findings | selectattr('code', '==', 'guest-driver-unsupported')
  | selectattr('severity', '==', 'error') | map(attribute='message') | list }}
_nova_mig_polls: "{{ (nova_mig_settle_seconds | int) // 5 + 1 }}"
