- name: Collect a snapshot of each host
  hosts: "{{ nova_mig_hosts | default('nova_mig') }}"
  become: true
  tasks:
    - name: Run that part of the role
      ansible.builtin.import_role:
        name: nova_mig.deploy.nova_mig
        tasks_from: snapshots
