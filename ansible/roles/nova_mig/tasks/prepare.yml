- name: Check the variables
  ansible.builtin.assert:
    that:
      - "[nova_mig_wheel, nova_mig_url, nova_mig_image] | select | list | length == 1"
      - nova_mig_mode in ['', 'observe', 'repair']
      - "'mode' not in nova_mig_options"
    fail_msg: >-
      Set just one of nova_mig_wheel, nova_mig_url and nova_mig_image. Set the mode with
      nova_mig_mode, to observe or repair.
    quiet: true

- name: See what is installed
  ansible.builtin.import_tasks: read_config.yml

- name: Keep options that were set by hand
  ansible.builtin.assert:
    that: nova_mig_old.is_ours or not nova_mig_old.is_there or nova_mig_replace_config | bool
    fail_msg: >-
      nova-mig was set up by hand here. Copy the options of {{ _nova_mig_conf }} into the
      inventory, and set nova_mig_replace_config.
    quiet: true

- name: Choose the mode
  # A host that fell back to observing would restore nothing at its next boot.
  vars:
    _kept: "{{ 'repair' if nova_mig_old.is_there and not nova_mig_old.observes else 'observe' }}"
  ansible.builtin.set_fact:
    nova_mig_host_mode: "{{ nova_mig_mode or _kept }}"
    nova_mig_worse: []
    nova_mig_nova_conf: ""
    nova_mig_flavors: []

- name: Check that nova-mig can stand in for the nvidia-mdev@ units
  ansible.builtin.assert:
    that:
      - nova_mig_host_mode == 'repair'
      - not nova_mig_before_nova | bool
      - "'exclude_addresses' not in nova_mig_options"
    fail_msg: >-
      nova_mig_take_over needs nova_mig_mode: repair, a deployed Nova and no exclude_addresses.
      Otherwise nothing would restore some mdevs after a reboot.
    quiet: true
  when: nova_mig_take_over | bool
