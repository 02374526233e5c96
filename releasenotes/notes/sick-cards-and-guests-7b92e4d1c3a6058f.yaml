---
features:
  - |
    A sick card is an error, and its free slices are fenced until it is well. So is a card without
    the IOMMU, NVIDIA's vGPU manager, or what libvirt needs for its VFs. Health is in the metrics,
    the alerts and the agent's reports.
  - |
    ``status`` and the metrics show each guest's driver and licence, and ``audit`` warns of a
    throttled or unsupported one. ``audit --driver VERSION`` tells whose guests an upgrade of the
    host's driver would break.
  - |
    Without mdevs, ``audit`` finds a server with no VF, a VF with no allocation, VFs that are gone,
    a line that was removed under a server, an alias that takes no VF, and a missing
    ``report_in_placement``.
  - |
    A drained T4 that still has servers is now fenced for new ones.
upgrade:
  - |
    Run ``nova-mig install`` and ``systemctl daemon-reload``. The agent's former unit keeps it from
    the kernel log, and so from Xids. Load the new alert rules and the new dashboard too.
  - |
    A host on which no server could start may have passed ``audit`` so far. It now exits with 3
    there, and the agent fences the cards. Run the new ``nova-mig audit`` before you restart the
    agent, to see that first.
  - |
    ``doctor`` no longer warns where only cold migration can work. Its check ``migration`` is then
    ``ok``, and its detail says what live migration needs.
  - |
    Seven of the lab's cards now have the names that NVIDIA's driver gives them, such as ``NVIDIA
    A100-PCIE-40GB``, and its Hopper cards have more VFs. Correct any scenario whose layouts or
    class rules match the former names.
fixes:
  - |
    Findings name MIG mode, display mode, a library that does not match its module, a type that the
    driver has dropped, and a card that is passed through whole, where one of those is the cause.
  - |
    A snapshot no longer hides what an agent has reported since.
  - |
    An mdev whose removal waits for its guest is reported as that, and no longer as missing.
  - |
    ``audit --fleet`` no longer reports flavors and classes that a re-slice would serve, nor
    nova-mig's own traits. ``boot`` exits with 0 for a card that is only drained.
  - |
    The dashboard shows no age and no count of errors for a host that was never seen.
