- name: Write the options for the trial
  ansible.builtin.template:
    src: nova-mig.conf.j2
    dest: "{{ nova_mig_scratch.path }}/nova-mig.conf"
    mode: "0600"
  check_mode: false
  changed_when: false
  diff: false

- name: Run doctor
  ansible.builtin.command:
    argv: "{{ [_nova_mig_new, 'doctor', '--format=json'] + _nova_mig_trial }}"
  register: nova_mig_doctor
  failed_when: nova_mig_doctor.stdout | length == 0
  check_mode: false
  changed_when: false

- name: Stop if a check has failed
  vars:
    _failed: >-
      {{ (nova_mig_doctor.stdout | from_json).checks | selectattr('result', '==', 'failed')
      | rejectattr('check', 'in', _nova_mig_unseen_before_nova if nova_mig_before_nova | bool else [])
      | list }}
  ansible.builtin.assert:
    that: _failed | length == 0
    fail_msg: "{{ _failed | map(attribute='check') | zip(_failed | map(attribute='detail')) | map('join', ': ') | list }}"
    quiet: true

- name: See which files would change
  ansible.builtin.command:
    argv: "{{ _nova_mig_install + ['--dry-run', '--format=json'] }}"
  register: nova_mig_due
  check_mode: false
  changed_when: ansible_check_mode and nova_mig_due.rc == 0 and (nova_mig_due.stdout | from_json).steps | length > 0

- name: Write nova-mig.conf, in check mode
  ansible.builtin.template:
    src: nova-mig.conf.j2
    dest: "{{ _nova_mig_conf }}"
    mode: "0600"
  when: ansible_check_mode

- name: Audit the host as it is
  ansible.builtin.command:
    argv: "{{ [_nova_mig_new, 'plan', '--layouts', '--format=json'] + _nova_mig_trial }}"
  register: nova_mig_before
  failed_when: nova_mig_before.stdout | length == 0
  check_mode: false
  changed_when: false

- name: Stop if the options do not fit the cards
  # The audits before and after would both have that error.
  vars:
    _unfit: >-
      {{ (nova_mig_before.stdout | from_json).findings
      | selectattr('code', 'in', ['layout-invalid', 'vfs-invalid']) | map(attribute='message') | list }}
  ansible.builtin.assert:
    that: _unfit | length == 0
    fail_msg: "{{ _unfit }}"
    quiet: true

- name: Note the plan
  ansible.builtin.set_fact:
    nova_mig_plan: "{{ (nova_mig_before.stdout | from_json).steps }}"

- name: Show the plan
  vars:
    _steps: >-
      {{ nova_mig_plan | map(attribute='action') | zip(nova_mig_plan | map(attribute='subject'))
      | map('join', ' ') | zip(nova_mig_plan | map(attribute='reason')) | map('join', ': ') | list }}
  ansible.builtin.debug:
    msg: "{{ ['In repair mode nova-mig takes these steps.'] + _steps }}"
  when: nova_mig_plan | length > 0
  changed_when: ansible_check_mode and nova_mig_host_mode == 'repair'
