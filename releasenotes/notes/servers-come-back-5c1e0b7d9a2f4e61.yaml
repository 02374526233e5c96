---
upgrade:
  - |
    With ``restore_hardware`` unset, the boot unit now restores the cards that servers need. If
    only your own units may touch them, set it to ``false``. The Ansible role used to write that
    value, and now leaves the option out.
  - |
    A card without mdevs is fenced while none of its free VFs has a vGPU. If a libvirt hook gives
    them their types as servers start, put the card in ``exclude_addresses``.
  - |
    A card without mdevs is also fenced, where it can be, if its class is named after another size
    than its vGPUs have. Give it another ``resource_class``.
  - |
    Labels that ``labels-lost`` reports as gone with their providers are put back. To drop them,
    run ``nova-mig apply --forget-labels`` before you start the agent.
  - |
    ``clean`` leaves a provider that an earlier release has retired, whatever ``--refresh`` says.
    Its host deletes it, or ``clean --snapshots`` does. With that flag, a host that has no snapshot
    no longer keeps a provider whose wait has ended.
  - |
    A ``;`` after an item of a list in nova-mig.conf is an error. Put commas between items, and
    comments on lines of their own. Run ``nova-mig doctor`` to check the file.
fixes:
  - |
    A card with a server on every slice comes back from a reboot.
  - |
    Room that a server or an allocation waits for goes to no layout, wish or pin.
  - |
    Labels that were set by hand survive a drain, a re-slice, ``keep_free`` and a wish.
  - |
    nova-mig remembers Nova's release and CAs, so a host with Nova in a container needs no option
    for them at boot.
  - |
    Another service's provider is never written to, and a plan that is refused changes nothing.
