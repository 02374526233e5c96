- name: Install or upgrade nova-mig, one host at a time
  hosts: "{{ nova_mig_hosts | default('nova_mig') }}"
  become: true
  serial: 1
  any_errors_fatal: true
  roles:
    - nova_mig.deploy.nova_mig
  post_tasks:
    - name: Stop at the first host whose audit got worse
      ansible.builtin.assert:
        that: nova_mig_worse | length == 0
        fail_msg: >-
          The audit of {{ inventory_hostname }} now also has: {{ nova_mig_worse | join(', ') }}.
          Run nova-mig audit and nova-mig history there. To accept that, delete
          /var/lib/nova-mig/audit-before-ansible.json there.
        quiet: true
