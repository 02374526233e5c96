- name: Ask which guests the new driver would break
  when: nova_mig_new_driver | string | length > 0
  ansible.builtin.command:
    argv: ["{{ _nova_mig_installed }}", audit, --format=json, "--driver={{ nova_mig_new_driver }}"]
  register: nova_mig_foreseen
  failed_when: nova_mig_foreseen.stdout | length == 0
  check_mode: false
  changed_when: false

- name: Plan its servers' ways out
  ansible.builtin.import_tasks: maintain_plan.yml

- name: Say what would happen
  ansible.builtin.debug:
    msg:
      moves: "{{ _nova_mig_plan.moves | items2dict('server', 'to') }}"
      cold: "{{ _nova_mig_plan.moves | selectattr('kind', '==', 'cold') | map(attribute='server') | list }}"
      cannot_move: "{{ _nova_mig_plan.staying | items2dict('server', 'why') }}"
      without_gpu: "{{ _nova_mig_plan.without_gpu | map(attribute='server') | list }}"
      guests_that_break: "{{ _nova_mig_broken_guests }}"
      guests_not_known: "{{ _nova_mig_with_driver.unchecked | items2dict('subject', 'reason') }}"

- name: Stop at a host that is not clean, cannot be emptied, or has guests that would break
  ansible.builtin.assert:
    that: item.holds | bool
    fail_msg: "{{ item.why }}"
    quiet: true
  loop_control:
    label: "{{ item.name }}"
  loop:
    - name: clean
      # One that an earlier run has left half patched must get its tasks again.
      holds: >-
        {{ nova_mig_audit.rc == 0 or nova_mig_progress.results[0].stat.exists
        or not nova_mig_audit_first | bool }}
      why: Run nova-mig audit on {{ inventory_hostname }}, or set nova_mig_audit_first to false.
    - name: can be emptied
      # Not by the exit status, which is 1 for a host whose agent cannot see all of it.
      holds: "{{ _nova_mig_plan.errors + _nova_mig_plan.staying == [] }}"
      why: Not every server with a GPU would leave. {{ nova_mig_planned.stderr }}
    - name: servers without a GPU
      holds: >-
        {{ _nova_mig_plan.without_gpu == [] or nova_mig_tasks | length > 0
        or nova_mig_reboot_with_servers | bool }}
      why: Move those in nova_mig_tasks, or set nova_mig_reboot_with_servers.
    - name: guests
      holds: "{{ _nova_mig_broken_guests | length == 0 or nova_mig_break_guests | bool }}"
      why: Have the owners upgrade those guests' drivers, or set nova_mig_break_guests.
