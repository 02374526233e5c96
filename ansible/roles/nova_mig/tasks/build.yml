- name: Take the checksums of the wheels
  ansible.builtin.stat:
    path: "{{ item }}"
  loop: >-
    {{ query('ansible.builtin.fileglob', nova_mig_wheel ~ ('' if nova_mig_wheel.endswith('.whl')
    else '/*.whl')) | sort if nova_mig_wheel else [] }}
  delegate_to: localhost
  become: false
  register: nova_mig_wheels
  no_log: true # One line for each of some fifty.

- name: Check that there is a wheel
  ansible.builtin.assert:
    that: nova_mig_wheels.results | length > 0
    fail_msg: "{{ nova_mig_wheel }}: no such wheel, or folder of wheels. Check nova_mig_wheel."
    quiet: true
  when: nova_mig_wheel | length > 0

- name: Ask for the version of Python, or for the image's ID
  vars:
    _inspect: "{{ nova_mig_engine }} image inspect --format '{{ '{{.Id}}' }}' {{ nova_mig_image | quote }}"
  ansible.builtin.shell: |
    {% if nova_mig_image %}
    {{ _inspect }} || { {{ nova_mig_engine }} pull {{ nova_mig_image | quote }} >&2 && {{ _inspect }}; }
    {% else %}
    {{ nova_mig_python | quote }} -c 'import sys; print(sys.version_info[:2]); sys.exit(
    sys.version_info < (3, 10) and "nova-mig needs Python 3.10. Set nova_mig_python.")'
    {% endif %}
  register: nova_mig_base
  check_mode: false
  changed_when: false

- name: Name this version
  vars:
    _sums: "{{ nova_mig_wheels.results | default([]) | map(attribute='stat.checksum') | list }}"
    _parts: "{{ [_sums, nova_mig_url, nova_mig_image, nova_mig_python, nova_mig_base.stdout | trim] }}"
  ansible.builtin.set_fact:
    nova_mig_version_key: "v{{ (_parts | to_json | hash('sha1'))[:12] }}"

- name: See whether it has been built
  ansible.builtin.stat:
    path: "{{ _nova_mig_folder }}/built"
  register: nova_mig_built

- name: Build it in a folder of its own
  when: not nova_mig_built.stat.exists
  check_mode: false
  block:
    - name: Make the folder
      ansible.builtin.file:
        path: "{{ _nova_mig_folder }}"
        state: directory
        mode: "0755"

    - name: Copy the wheels
      ansible.builtin.copy:
        src: "{{ nova_mig_wheel if nova_mig_wheel.endswith('.whl') else nova_mig_wheel ~ '/' }}"
        dest: "{{ nova_mig_scratch.path }}/wheels/"
        mode: "0644"
      when: nova_mig_wheel | length > 0

    - name: Install it into a virtual environment
      vars:
        _wheels: "{{ nova_mig_scratch.path }}/wheels"
        _wanted: >-
          {{ ['nova-mig[host] @ ' ~ nova_mig_url] if nova_mig_url
          else [_wheels ~ '/' ~ nova_mig_wheel | basename ~ '[host]'] if nova_mig_wheel.endswith('.whl')
          else ['--no-index', '--find-links', _wheels, 'nova-mig[host]'] }}
      ansible.builtin.shell: |
        set -e
        umask 022
        {{ nova_mig_python | quote }} -m venv --clear {{ _nova_mig_folder }}
        {{ _nova_mig_folder }}/bin/pip install --quiet --no-cache-dir {{ _wanted | map('quote') | join(' ') }}
        {{ _nova_mig_folder }}/bin/python -c 'import libvirt' ||
          { echo "Build the wheels on a machine with this host's distribution and libvirt." >&2; exit 1; }
      when: nova_mig_image | length == 0
      changed_when: true

    - name: Take the wrapper out of the image
      ansible.builtin.command:
        argv: "{{ _nova_mig_in_image + ['--root', '/host' ~ _nova_mig_folder] }}"
      when: nova_mig_image | length > 0
      changed_when: true

    - name: Mark it as built
      ansible.builtin.copy:
        content: ""
        dest: "{{ _nova_mig_folder }}/built"
        mode: "0644"
