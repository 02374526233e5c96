---
features:
  - |
    ``vacate`` closes a host or a card, and moves its GPU servers away, re-slicing idle space for
    them. ``reopen`` puts it back in service. With ``accept_drains``, the agent drains and undrains
    for them. The playbook ``maintain`` takes each host through that, a patch and a reboot.
  - |
    ``balance`` follows bursts of refused requests, by zone, trait and aggregate. It slices all idle
    room, and only for sizes that a flavor asks for.
  - |
    ``availability`` says how many servers of each flavor would build: as text, JSON, a page, metrics,
    or an extra spec of the flavor.
  - |
    ``audit --fleet`` has ``--format prometheus``, with alert rules. Its page shows free slices, and
    each card's driver, health, drain and hold.
upgrade:
  - |
    Where ``balance`` runs on its timer, run ``nova-mig install``, ``systemctl daemon-reload`` and
    ``systemctl restart nova-mig-balance.timer``. It then runs every 15 seconds. Its first pass slices
    all bare room, and changes up to 100 cards. Add ``--max-cards 4`` for the former pace.
  - |
    ``balance --yes`` prints one line for each change, and no table; with ``--quiet``, nothing else. Read ``--format json`` in scripts.
    It changes nothing while Nova is away, unless you add ``--placement-only``.
  - |
    ``node-down`` is an error if the host has servers with a GPU, so ``audit --fleet`` then exits 3.
  - |
    An agent with ``accept_layouts`` asks Placement for wishes every 10 seconds. Raise
    ``wish_interval`` if that is too much for it. With ``publish``, the reasons of drains go there too.
fixes:
  - |
    ``audit --fleet`` marked every slice of a stopped server's profile as ``busy``. It now marks one
    for each server, and has the former value as ``fixed``.
