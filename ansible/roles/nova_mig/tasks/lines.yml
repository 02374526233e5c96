- name: Generate the mapping
  ansible.builtin.command:
    argv: "{{ [_nova_mig_new, 'config', 'generate', '--format=json'] + nova_mig_generate_flags + _nova_mig_trial }}"
  register: nova_mig_generated
  # 3 means that there is nothing to map, as on a card that has not been sliced yet.
  # On a host that got worse, that is the failure to report.
  failed_when: nova_mig_generated.rc not in [0, 3] and nova_mig_worse | length == 0
  check_mode: false
  changed_when: false

- name: Return it
  vars:
    _made: "{{ nova_mig_generated.stdout | from_json }}"
  ansible.builtin.set_fact:
    nova_mig_nova_conf: "{{ _made.nova_conf }}"
    nova_mig_flavors: "{{ _made.flavors }}"
  when: nova_mig_generated.rc == 0

- name: Show what it had to leave out
  ansible.builtin.debug:
    msg: "{{ nova_mig_generated.stderr_lines }}"
  when: nova_mig_generated.stderr | length > 0
