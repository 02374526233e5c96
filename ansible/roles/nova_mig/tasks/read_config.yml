- name: Look for nova-mig.conf and the agent's unit
  ansible.builtin.stat:
    path: "{{ item }}"
  loop: ["{{ _nova_mig_conf }}", /etc/systemd/system/nova-mig-agent.service]
  register: nova_mig_files

- name: Read nova-mig.conf
  ansible.builtin.slurp:
    src: "{{ _nova_mig_conf }}"
  when: nova_mig_files.results[0].stat.exists
  register: nova_mig_old_file
  no_log: true # libvirt_uri can hold a password.

- name: Note what the host has
  vars:
    _text: "{{ nova_mig_old_file.content | default('') | b64decode }}"
  ansible.builtin.set_fact:
    nova_mig_old:
      is_there: "{{ nova_mig_files.results | map(attribute='stat.exists') is any }}"
      is_ours: "{{ _text.splitlines()[:1] == [_nova_mig_mark] }}"
      observes: "{{ _text is search('(?im)^mode *[=:] *\\W?observe') }}"
      restores: "{{ _text is search('(?im)^restore_hardware *[=:] *\\W?(true|yes|on|1)') }}"
