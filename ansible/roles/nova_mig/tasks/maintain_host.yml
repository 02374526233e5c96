- name: Note that it has begun
  ansible.builtin.file:
    path: "{{ _nova_mig_progress }}.begun"
    state: touch
    mode: "0600"

- name: Vacate it
  delegate_to: "{{ nova_mig_admin_host }}"
  become: false
  ansible.builtin.command:
    argv: "{{ _nova_mig_vacate + ['--yes'] }}"
  register: nova_mig_vacated
  failed_when: nova_mig_vacated.stdout | length == 0 or not (nova_mig_vacated.stdout | from_json).empty
  changed_when: true

- name: Drain the cards that its agent does not
  ansible.builtin.command:
    argv:
      - "{{ _nova_mig_installed }}"
      - drain
      - "{{ item }}"
      - "--reason={{ (nova_mig_vacated.stdout | from_json).drain_reason }}"
  loop: "{{ (nova_mig_vacated.stdout | from_json).to_drain }}"
  register: nova_mig_drained
  # With 3 the host has errors, which may be why it is being patched. It is disabled anyway.
  failed_when: nova_mig_drained.rc not in [0, 3]
  changed_when: true

- name: Run the site's own tasks
  when: nova_mig_tasks | length > 0
  ansible.builtin.include_tasks: "{{ nova_mig_tasks }}"

- name: Look again at what is on the host
  ansible.builtin.import_tasks: maintain_plan.yml

- name: Reboot no host that has a server
  ansible.builtin.assert:
    that:
      - _nova_mig_plan.errors == []
      - _nova_mig_plan.moves + _nova_mig_plan.staying == []
      - _nova_mig_plan.without_gpu == [] or nova_mig_reboot_with_servers | bool
    fail_msg: >-
      {{ inventory_hostname }} still has:
      {{ (_nova_mig_plan.moves + _nova_mig_plan.staying + _nova_mig_plan.without_gpu)
      | map(attribute='server') | join(', ') }}. Move those without a GPU in nova_mig_tasks, or set
      nova_mig_reboot_with_servers. {{ nova_mig_planned.stderr }}
    quiet: true

- name: Reboot it
  when: nova_mig_reboot_tasks | length == 0
  ansible.builtin.reboot:
    reboot_timeout: "{{ nova_mig_reboot_seconds }}"

- name: Reboot it in the site's own way
  when: nova_mig_reboot_tasks | length > 0
  ansible.builtin.include_tasks: "{{ nova_mig_reboot_tasks }}"

- name: Wait until all of it can be seen
  ansible.builtin.command:
    argv: ["{{ _nova_mig_installed }}", audit, --format=json]
  register: nova_mig_audit
  until: nova_mig_audit.rc in [0, 3]
  failed_when: nova_mig_audit.rc not in [0, 3]
  retries: "{{ _nova_mig_polls }}"
  delay: 5
  changed_when: false

# Here and not by reopen, since an agent never turns on MIG mode or VFs. The host is still disabled.
- name: Undrain what vacate has drained
  ansible.builtin.command:
    argv: ["{{ _nova_mig_installed }}", undrain, "{{ item }}"]
  loop: >-
    {{ (nova_mig_audit.stdout | from_json).findings | selectattr('code', '==', 'gpu-drained')
    | selectattr('message', 'search', ' is drained [(]nova-mig vacate[:)]')
    | map(attribute='subject') | list }}
  register: nova_mig_undrained
  failed_when: nova_mig_undrained.rc not in [0, 3]
  changed_when: true

- name: Stop at a host that is not clean
  ansible.builtin.command:
    argv: ["{{ _nova_mig_installed }}", audit]
  register: nova_mig_after
  until: nova_mig_after.rc == 0
  retries: "{{ _nova_mig_polls }}"
  delay: 5
  changed_when: false

- name: Reopen it
  delegate_to: "{{ nova_mig_admin_host }}"
  become: false
  ansible.builtin.command:
    argv: "{{ [nova_mig_admin_command, 'reopen', '--yes'] + _nova_mig_for_the_host }}"
  changed_when: true

- name: Note that it is done
  ansible.builtin.file:
    path: "{{ _nova_mig_progress }}.done"
    state: touch
    mode: "0600"
