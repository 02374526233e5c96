- name: List the nvidia-mdev@ units that are enabled
  ansible.builtin.find:
    paths: /etc/systemd/system/multi-user.target.wants
    patterns: nvidia-mdev@*.service
    file_type: link
  register: nova_mig_mdev_units

- name: Check that the boot unit will know the host
  vars:
    _report: "{{ nova_mig_applied.stdout | from_json }}"
  ansible.builtin.assert:
    that: nova_mig_applied.rc == 0 and 'record-stale' not in _report.findings | map(attribute='code')
    fail_msg: The nvidia-mdev@ units stay, since nova-mig audit is not clean here. Mend that first.
    quiet: true
  when: nova_mig_mdev_units.matched > 0 and not ansible_check_mode

- name: See whether mig-parted's unit has run
  ansible.builtin.systemd_service:
    name: nvidia-mig-manager
  register: nova_mig_slicer
  when: nova_mig_mdev_units.matched > 0

- name: Keep that unit, which those require
  ansible.builtin.systemd_service:
    name: nvidia-mig-manager
    enabled: true
  when: nova_mig_slicer.status.ActiveState | default('') == 'active'

- name: Disable them, and stop none
  ansible.builtin.systemd_service:
    name: "{{ item }}"
    enabled: false
  loop: "{{ nova_mig_mdev_units.files | map(attribute='path') | map('basename') | sort }}"
