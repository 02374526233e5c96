- name: Look for the audit from before a run that left the host worse
  ansible.builtin.command:
    argv: [cat, "{{ _nova_mig_baseline }}"]
  register: nova_mig_kept
  failed_when: false
  changed_when: false

- name: Choose the audit to compare with
  ansible.builtin.set_fact:
    nova_mig_baseline: "{{ nova_mig_kept if nova_mig_kept.rc == 0 else nova_mig_before }}"

- name: Put the units, the command and the samples in place
  ansible.builtin.command:
    argv: "{{ _nova_mig_install + ['--format=json'] }}"
  register: nova_mig_placed
  changed_when: nova_mig_placed.rc == 0 and (nova_mig_placed.stdout | from_json).steps | length > 0

- name: Write nova-mig.conf
  ansible.builtin.template:
    src: nova-mig.conf.j2
    dest: "{{ _nova_mig_conf }}"
    mode: "0600"
    backup: "{{ not nova_mig_old.is_ours }}"
  register: nova_mig_configured

- name: Enable the boot unit
  ansible.builtin.systemd_service:
    name: nova-mig-boot
    enabled: true
    daemon_reload: true

- name: See whether the agent was started with this version and these options
  ansible.builtin.copy: &started
    content: "{{ nova_mig_configured.checksum }}"
    dest: "{{ _nova_mig_folder }}/started"
    mode: "0600"
  check_mode: true
  register: nova_mig_started

- name: Start the agent, or restart it
  ansible.builtin.systemd_service:
    name: nova-mig-agent
    enabled: true
    state: "{{ 'restarted' if nova_mig_placed is changed or nova_mig_started is changed else 'started' }}"

- name: Note that it was
  ansible.builtin.copy: *started

- name: Remove former versions
  # /opt/nova-mig goes on working for scripts and units that name it.
  ansible.builtin.shell: |
    set -e
    {% if not nova_mig_image %}
    if [ "$(readlink /opt/nova-mig)" != {{ _nova_mig_folder }} ]; then
      [ -L /opt/nova-mig ] || [ ! -f /opt/nova-mig/pyvenv.cfg ] || rm -r /opt/nova-mig
      ln -sfvT {{ _nova_mig_folder }} /opt/nova-mig
    fi
    {% else %}
    [ ! -L /opt/nova-mig ] || rm -v /opt/nova-mig
    {% endif %}
    find {{ _nova_mig_versions }} -mindepth 1 -maxdepth 1 ! -name {{ nova_mig_version_key }} -print -exec rm -r {} +
  register: nova_mig_pruned
  changed_when: nova_mig_pruned.stdout | length > 0

- name: Repair the host, and take its cards to their layouts
  # It records the cards for the boot unit, so it runs even with nothing to change.
  ansible.builtin.command:
    argv: ["{{ _nova_mig_installed }}", apply, --layouts, --format=json]
  register: nova_mig_applied
  when: nova_mig_host_mode == 'repair'
  # The agent may hold the lock for a while.
  until: nova_mig_applied.stdout | length > 0
  retries: 12
  delay: 5
  failed_when: nova_mig_applied.stdout | length == 0 or (nova_mig_applied.stdout | from_json).failed_steps | length > 0
  changed_when: nova_mig_plan | length > 0

- name: Audit the host again
  ansible.builtin.command:
    argv: ["{{ _nova_mig_installed }}", plan, --layouts, --format=json]
  register: nova_mig_after
  until: nova_mig_after.stdout | nova_mig.deploy.worse_than(nova_mig_baseline.stdout) | length == 0
  retries: "{{ nova_mig_settle_seconds | int // 5 }}"
  delay: 5
  failed_when: false
  changed_when: false
  ignore_errors: true # The playbook decides what a worse audit means.

- name: Note what got worse
  ansible.builtin.set_fact:
    nova_mig_worse: "{{ nova_mig_after.stdout | nova_mig.deploy.worse_than(nova_mig_baseline.stdout) }}"

- name: Keep the earlier audit, so that a second run stops here too
  ansible.builtin.copy:
    content: "{{ nova_mig_baseline.stdout }}\n"
    dest: "{{ _nova_mig_baseline }}"
    mode: "0600"
  when: nova_mig_worse | length > 0

- name: Forget it once the host is no worse
  ansible.builtin.file:
    path: "{{ _nova_mig_baseline }}"
    state: absent
  when: nova_mig_worse | length == 0
