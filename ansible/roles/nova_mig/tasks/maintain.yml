- name: Check the variables
  ansible.builtin.assert:
    that:
      - nova_mig_maintenance is match('[A-Za-z0-9][A-Za-z0-9._-]{0,59}$')
      - nova_mig_migrate in _nova_mig_ways
      - nova_mig_new_driver | string | length == 0 or nova_mig_migrate != 'live'
    fail_msg: >-
      Set nova_mig_maintenance to a name of letters, digits, dots and dashes, and nova_mig_migrate
      to cold, live or live-or-cold. With a new driver, live alone cannot empty the last host,
      since a live move needs the same driver at both ends.
    quiet: true

- name: See how far an earlier run has come
  ansible.builtin.stat:
    path: "{{ _nova_mig_progress }}.{{ item }}"
  loop: [begun, done]
  register: nova_mig_progress

- name: Audit the host
  ansible.builtin.command:
    argv: ["{{ _nova_mig_installed }}", audit, --format=json]
  register: nova_mig_audit
  failed_when: nova_mig_audit.stdout | length == 0
  check_mode: false
  changed_when: false

- name: Keep the name that Nova knows it by
  ansible.builtin.set_fact:
    nova_mig_hypervisor: "{{ (nova_mig_audit.stdout | from_json).host }}"

- name: Unless the host is done
  when: not nova_mig_progress.results[1].stat.exists
  block:
    - name: Check it
      ansible.builtin.include_tasks: maintain_check.yml

    - name: Take it through its maintenance
      when: not ansible_check_mode
      ansible.builtin.include_tasks: maintain_host.yml
