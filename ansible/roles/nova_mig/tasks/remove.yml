- name: See what is installed
  ansible.builtin.import_tasks: read_config.yml

- name: Look for the command
  ansible.builtin.stat:
    path: "{{ _nova_mig_installed }}"
  register: nova_mig_command

- name: Take nova-mig out of service
  when: nova_mig_command.stat.exists
  block:
    - name: List the cards
      ansible.builtin.command:
        argv: ["{{ _nova_mig_installed }}", layout, show, --format=json]
      register: nova_mig_cards
      failed_when: false
      check_mode: false
      changed_when: false

    - name: Check that the host can do without it
      ansible.builtin.assert:
        that:
          - nova_mig_cards.rc == 0
          - (nova_mig_cards.stdout | from_json).gpus | selectattr('drained') | list | length == 0
          - nova_mig_old.observes
        fail_msg: >-
          The host cannot be seen whole, has a drained card, or is in repair mode. It may then need
          nova-mig after a reboot, or for its mapping. Follow "Remove nova-mig" in the manual, and
          then set nova_mig_force_removal.
        quiet: true
      when: not nova_mig_force_removal | bool

    - name: Stop and disable the units
      ansible.builtin.systemd_service:
        name: "{{ item }}"
        enabled: false
        state: stopped
      loop: [nova-mig-agent, nova-mig-boot]

    - name: Withdraw the agent's labels and reports
      ansible.builtin.shell: |
        file=$(mktemp --tmpdir=/run) && trap 'rm "$file"' EXIT
        printf '%s\n' [DEFAULT] label_providers=false publish=false \
          accept_layouts=false accept_drains=false >"$file"
        {{ _nova_mig_installed }}-agent --once {{ _own }} --config-file "$file"
      vars:
        _own: "{{ '--config-file ' ~ _nova_mig_conf if nova_mig_files.results[0].stat.exists else '' }}"
      register: nova_mig_withdrawn
      failed_when: nova_mig_withdrawn.rc not in [0, 3] and not nova_mig_force_removal | bool
      changed_when: true

    - name: Remove the units, the command and the samples
      # The wrapper's container cannot write to the host's /etc.
      ansible.builtin.command:
        argv: >-
          {{ (_nova_mig_in_image[:-2] + ['--root', '/host'] if nova_mig_image
          else [_nova_mig_installed, 'install']) + ['--remove', '--force'] }}
      changed_when: true

    - name: Have systemd forget the units
      ansible.builtin.systemd_service:
        daemon_reload: true

- name: Remove the program and its options
  # The history and the last seen state stay in /var/lib/nova-mig.
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: ["{{ _nova_mig_conf }}", /opt/nova-mig, "{{ _nova_mig_versions }}"]
