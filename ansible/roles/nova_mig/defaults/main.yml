# Where nova-mig comes from. Set one of these three, and change it to upgrade.
# A wheel on the control node, or a folder of wheels with which the hosts download nothing.
nova_mig_wheel: ""
# What pip takes after "nova-mig @", such as git+https://HOST/nova-mig.git@COMMIT.
nova_mig_url: ""
# A container image, which nova_mig_engine pulls if the host lacks it.
nova_mig_image: ""
nova_mig_engine: docker

# Python 3.10 or later. On RHEL 9 and its like, the role installs 3.12, or 3.11 before 9.4.
nova_mig_python: /usr/bin/{{ _nova_mig_el9_python if _nova_mig_is_el9 | bool else 'python3' }}
# A single wheel or a URL needs a compiler and libvirt's headers. Installing those can upgrade
# libvirt on a host that is behind, and on RHEL takes the CRB repository. A folder needs neither.
nova_mig_packages: >-
  {{ _nova_mig_to_run[ansible_facts.os_family] | default([])
  + (_nova_mig_to_build[ansible_facts.os_family] | default([]) if _nova_mig_compiles else []) }}

# observe or repair. Left empty, a host keeps its mode, and a new one observes.
nova_mig_mode: ""
# Other options under [DEFAULT], such as {nova_release: 31, publish: true}.
nova_mig_options: {}
# Declared layouts by name, such as {small: {gpus: "*A100*", slices: "1g.5gb:7"}}.
nova_mig_layouts: {}
# Further groups of nova-mig.conf, such as {type_nvidia-474: {traits: CUSTOM_GOLD}}.
nova_mig_groups: {}
# Replace a nova-mig.conf that this role did not write. A copy is kept beside it.
nova_mig_replace_config: false

# Nova is not deployed on the host yet, so nova.conf, libvirt and Placement may be missing.
nova_mig_before_nova: false
# The flags of nova-mig config generate.
nova_mig_generate_flags: [--map-once]
# Disable the nvidia-mdev@ units of StackHPC's vgpu role.
nova_mig_take_over: false
# How many seconds a new error may take to clear before it counts as worse.
nova_mig_settle_seconds: 90

# A folder on the control node, for the playbook snapshots.
nova_mig_snapshot_dir: "{{ lookup('ansible.builtin.env', 'PWD') }}/snapshots"
# Remove nova-mig even from a host that is in repair mode, or has a drained card.
nova_mig_force_removal: false

# The rest is for the playbook maintain.
# A name for this round, such as driver-580. A run passes over the hosts that are done under it.
nova_mig_maintenance: ""
# How running servers move: cold, live, or live-or-cold. A cold move restarts the server.
nova_mig_migrate: ""
# A file of the site's own tasks, which run on each empty host before its reboot.
nova_mig_tasks: ""
# The version that those install, to check the guests against.
nova_mig_new_driver: ""
# Go on though that driver does not support some guest's.
nova_mig_break_guests: false
# Begin on no host whose audit has errors. Turn it off for a sick card that needs this very reboot.
nova_mig_audit_first: true
# Reboot a host that still has servers without a GPU.
nova_mig_reboot_with_servers: false
# A file of tasks that reboot the host, in place of Ansible's own module.
nova_mig_reboot_tasks: ""
nova_mig_reboot_seconds: 1800
# Where vacate and reopen run, the program there, and flags for both, such as [--os-cloud=prod].
nova_mig_admin_host: localhost
nova_mig_admin_command: nova-mig
nova_mig_admin_flags: []
# Further flags for vacate, such as [--parallel=3].
nova_mig_vacate_flags: []
