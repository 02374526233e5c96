---
features:
  - |
    A hold has an ID, an owner, a reason and an end, and covers only its slices. See ``hold list`` and
    ``hold release``. With ``make-room --project``, only that project can build on them. Without
    it, a slice leaves the hold when its server has come.
  - |
    One quota can cover all sizes, by the class ``CUSTOM_GPU_COMPUTE_UNITS``. ``config generate`` has
    ``--provider-yaml`` and ``--units`` for it, and ``audit --fleet`` checks the hosts and flavors.
  - |
    ``usage`` has card-hours, utilisation and ``--by-server``.
upgrade:
  - |
    ``quota sync`` creates a missing registered limit with no limit, and no longer at 0. To close a
    class to projects with no share, give it 0 under ``[registered]`` in ``quota.conf``. Registered
    limits that exist stay as they are.
  - |
    Where cards follow demand, a percentage in ``quota.conf`` is of what they could hold, so limits may
    rise. Run ``quota sync --dry-run`` before the timer does.
  - |
    Upgrade the agents that have ``keep_free`` before you rely on a hold there. An older one takes no
    notice of it. A hold of an older ``make-room`` lasts until its end, but is not in ``hold list``.
  - |
    The CSV of ``usage`` has a further column, ``card_hours``, at its end.
fixes:
  - |
    Where the driver had spread one size of vGPU over more shared slices than it needs, the room
    there stayed unpinned, and Nova overstated it after each update. It is now pinned.
  - |
    Of several servers that had lost their mdevs on one parent, such as a T4, ``audit`` named only
    the first. Each now has its own ``mdev-missing``.
  - |
    On a card without mdevs, a boot could give a claimed VF a newly listed type, if no run had seen
    the card on offer. The VF now keeps its last type where its class names that.
  - |
    ``usage`` follows resizes and shelving, and counts unshelves that found no host.
  - |
    The first ``quota sync`` could set a limit below what a project was using. It now does so only with
    ``--shrink``.
