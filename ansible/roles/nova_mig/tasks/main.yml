- name: Check the variables against the host
  ansible.builtin.import_tasks: prepare.yml

- name: Install the packages that nova-mig needs
  ansible.builtin.package:
    name: "{{ nova_mig_packages }}"
  when: nova_mig_image | length == 0 and nova_mig_packages | length > 0
  register: nova_mig_packaged

- name: Say why check mode ends here
  ansible.builtin.debug:
    msg: There is no plan yet, since nova-mig cannot be built without those packages.
  when: ansible_check_mode and nova_mig_packaged is changed

- name: Try the new version and options, and only then put them in place
  when: not (ansible_check_mode and nova_mig_packaged is changed)
  block:
    - name: Make a folder for the trial
      # A container sees /run too.
      ansible.builtin.tempfile:
        path: /run
        prefix: nova-mig-role.
        state: directory
      register: nova_mig_scratch
      check_mode: false
      changed_when: false

    - name: Build it
      ansible.builtin.import_tasks: build.yml

    - name: Try it
      ansible.builtin.import_tasks: trial.yml

    - name: Switch to it
      ansible.builtin.include_tasks: switch.yml
      when: not ansible_check_mode

    - name: Take over from the nvidia-mdev@ units
      ansible.builtin.include_tasks: take_over.yml
      when: nova_mig_take_over | bool

    - name: Get the lines for nova.conf
      ansible.builtin.import_tasks: lines.yml

  always:
    - name: Remove the trial's folder
      ansible.builtin.file:
        path: "{{ nova_mig_scratch.path }}"
        state: absent
      when: nova_mig_scratch.path is defined
      check_mode: false
      changed_when: false

    - name: Remove what check mode has built
      # The second leaves a folder that holds another version.
      ansible.builtin.shell: |
        rm -rf {{ _nova_mig_folder | quote }}
        rmdir --ignore-fail-on-non-empty {{ _nova_mig_versions | quote }}
      when: ansible_check_mode and not (nova_mig_built.stat.exists | default(true))
      check_mode: false
      changed_when: false
