---
features:
  - |
    The lab runs on Debian 13. A scenario with ``libvirt: modular`` has virtqemud and virtnodedevd
    in place of libvirtd.
upgrade:
  - |
    If nova-mig runs from a container, run ``nova-mig install --container`` of the new image, and
    ``systemctl daemon-reload``. The Ansible role does both. If the new agent then says that another
    one runs, that one has outlived its unit. Stop its container once, with ``podman stop`` or
    ``docker stop``.
  - |
    The Ansible role now installs SASL's plugins. On RHEL 9 and its like it also installs Python
    3.12, or 3.11 before 9.4, unless ``nova_mig_python`` names another. Build the wheels for that
    Python. ``nova_mig_packages`` replaces the whole list, as before.
fixes:
  - |
    The agent notices changes to mdevs at once after virtnodedevd has restarted. They used to wait
    for its next pass, until the agent itself was restarted.
  - |
    On a host with libvirt's modular daemons, advice names those, and not libvirtd.
  - |
    Stopping a container's unit ends the container, even if the engine's client was killed.
  - |
    The container's boot unit runs after virtnodedevd and NVIDIA's services, and before
    nova-compute as RDO, devstack, TripleO and the snap name it.
  - |
    On a host with both Podman and Docker, the wrapper uses the engine that has the image.
  - |
    When libvirt-python was built for another libvirt, the error says so.
