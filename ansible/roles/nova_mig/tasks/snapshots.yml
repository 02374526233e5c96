- name: Take a snapshot
  ansible.builtin.command:
    argv: ["{{ _nova_mig_installed }}", snapshot]
  register: nova_mig_snapshot
  # A partial one says what it lacks, and the audit then does too.
  failed_when: nova_mig_snapshot.stdout | length == 0
  check_mode: false
  changed_when: false

- name: Save it on the control node
  delegate_to: localhost
  become: false
  block:
    - name: Make the folder
      ansible.builtin.file:
        path: "{{ nova_mig_snapshot_dir }}"
        state: directory
        mode: "0755"

    - name: Write the file
      ansible.builtin.copy:
        content: "{{ nova_mig_snapshot.stdout }}\n"
        dest: "{{ nova_mig_snapshot_dir }}/{{ inventory_hostname }}.json"
        mode: "0644"
