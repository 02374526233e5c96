---
features:
  - |
    ``make-room`` has ``--out``, ``--plan``, ``--exclude``, ``--max-moves`` and ``--reason``. It and
    ``balance`` take ``--zone``, ``--aggregate`` and ``--host``. A dry run names each server's
    project, zone and kind of move.
  - |
    ``history --fleet`` lists what the admin's commands have done from this machine, and a host's
    entries say who has asked for each step.
  - |
    ``make-room`` can move servers of cards without mdevs. Where Nova refuses a destination, it
    shows Nova's reason and tries another.
upgrade:
  - |
    ``make-room``, ``balance``, ``clean`` and ``quota sync`` now keep a record, and take no step if
    they cannot write it. Where their timers run, run ``nova-mig install`` and ``systemctl
    daemon-reload``. A script whose user has no home to write to needs ``--record DIR``.
  - |
    Let a running ``make-room`` end before you upgrade. The new one takes the former release's
    wishes and holds for another admin's, and leaves them to expire. Agents need no upgrade for it.
  - |
    ``make-room`` now exits with 1 if a host is not heard, as the other commands do. To leave such
    a host out, give a scope.
  - |
    A dry run of ``make-room`` that finds servers in the way now asks Nova about them, and so
    needs the ``admin`` role.
fixes:
  - |
    The units for ``balance`` and ``quota sync`` no longer fail with "Address family not supported".
  - |
    ``make-room`` no longer moves a server that its dry run did not name, one with a passed-through
    device, one into another zone, or any for a flavor that no host can boot. It and ``explain
    --server`` know server groups, aggregates and traits.
  - |
    A live move needs equal drivers, and a cold one may go to the next branch. A source card that
    cannot be read no longer rules out a cold one.
  - |
    A lost answer, a cell that is away for a moment, or a wrong clock on the admin's machine no
    longer leaves a server in ``VERIFY_RESIZE`` or lets a wish expire early.
  - |
    Two admins no longer get the same held slice, and ``--hold`` counts with ``--no-wait`` too.
  - |
    ``clean`` and ``balance`` go on after an error. Lists of servers no longer end at a short page,
    Ironic's nodes cost Placement no request, and pinned flavors count on hosts without ``PCPU``.
