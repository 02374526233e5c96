- name: Remove nova-mig, one host at a time
  hosts: "{{ nova_mig_hosts | default('nova_mig') }}"
  become: true
  serial: 1
  any_errors_fatal: true
  tasks:
    - name: Run that part of the role
      ansible.builtin.import_role:
        name: nova_mig.deploy.nova_mig
        tasks_from: remove
