- name: Run vacate without --yes
  delegate_to: "{{ nova_mig_admin_host }}"
  become: false
  ansible.builtin.command:
    argv: "{{ _nova_mig_vacate }}"
  register: nova_mig_planned
  failed_when: nova_mig_planned.stdout | length == 0
  check_mode: false
  changed_when: false
