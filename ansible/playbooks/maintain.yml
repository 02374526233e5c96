- name: Tell whether each host could be emptied
  hosts: "{{ nova_mig_hosts | default('nova_mig') }}"
  become: true
  gather_facts: false
  tasks:
    # Not one at a time, so that a host that fails does not hide the others.
    - name: Run that part of the role
      when: ansible_check_mode
      ansible.builtin.include_role:
        name: nova_mig.deploy.nova_mig
        tasks_from: maintain

- name: Empty, patch and reboot one host at a time
  hosts: "{{ nova_mig_hosts | default('nova_mig') }}"
  become: true
  serial: 1
  any_errors_fatal: true
  tasks:
    - name: Run that part of the role
      when: not ansible_check_mode
      ansible.builtin.include_role:
        name: nova_mig.deploy.nova_mig
        tasks_from: maintain
