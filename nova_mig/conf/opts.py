"""Our options. The sample file and the manual are generated from these."""

from oslo_config import cfg

from nova_mig.conf import items
from nova_mig.model.nova import OLDEST_RELEASE


def _seconds(name: str, default: float, least: float, text: str) -> cfg.Opt:
    return cfg.FloatOpt(name, default=default, min=least, max=3600, help=text)


OPTIONS: list[cfg.Opt] = [
    cfg.IntOpt(
        "nova_release",
        min=OLDEST_RELEASE,
        max=999,
        help="Nova's major version, such as 25 for Yoga or 29 for 2024.1. It is used only where "
        "the release cannot be detected, and in place of the one that was last detected.",
    ),
    cfg.IntOpt(
        "placement_release",
        min=1,
        max=999,
        help="Placement's major version, which its API does not tell. By default it is taken to be "
        "as old as Nova: 14 for Nova 32. Before 14, a card without mdevs is fenced by reserving "
        "only what is free, or its servers could not migrate.",
    ),
    cfg.ListOpt(
        "nova_config_files",
        default=[],
        help="nova-compute's configuration files. By default these are the ones that the running "
        "nova-compute was given, or else the ones that it would look for.",
    ),
    cfg.ListOpt(
        "nova_config_dirs",
        default=[],
        help="Directories of further nova-compute configuration files, read after those above.",
    ),
    cfg.StrOpt(
        "libvirt_uri",
        help="In place of nova-compute's own. It may name an authfile for SASL, or a pkipath for "
        "TLS.",
    ),
    cfg.StrOpt(
        "placement_cafile",
        regex="^/",
        help="The certificates of the CAs to trust for Placement and Keystone, in place of those "
        "that nova-compute trusts.",
    ),
    cfg.ListOpt(
        "exclude_addresses",
        item_type=items.Checked(items.address),
        default=[],
        help="PCI addresses of cards or VFs whose mdevs and providers are left alone.",
    ),
    _seconds("settle_time", 2, 0, "Seconds to wait after a fence for claims in flight."),
    _seconds(
        "build_wait",
        10,
        0,
        "Seconds for which mdev changes are put off while a server is being built on the host "
        "or moved to it.",
    ),
    _seconds(
        "nova_start_wait",
        30,
        0,
        "Seconds for which nova-compute counts as starting. It lists the mdevs then, so only "
        "servers' own are changed. Raise it if nova-compute takes longer to its first update.",
    ),
    _seconds("gpu_timeout", 10, 0.1, "Seconds after which a silent card counts as unreadable."),
    _seconds("libvirt_timeout", 10, 0.1, "Seconds to wait for one answer from libvirt."),
    _seconds("placement_timeout", 10, 0.1, "Seconds to wait for one answer from Placement."),
    _seconds("lock_timeout", 10, 0, "Seconds to wait for another nova-mig to finish its changes."),
    cfg.StrOpt(
        "state_dir",
        default="/var/lib/nova-mig",
        regex="^/",
        help="Where the last seen slices and mdevs are kept for the next boot.",
    ),
    cfg.StrOpt(
        "mode",
        default="repair",
        choices=[
            ("repair", "Keep the host right."),
            ("observe", "Only report. nova-mig apply still repairs."),
        ],
        ignore_case=True,
        help="What the agent and the boot unit do.",
    ),
    _seconds(
        "interval",
        30,
        0.1,
        "Seconds between the agent's passes, give or take a fifth. Events start one at once.",
    ),
    _seconds("agent_build_wait", 180, 0, "As build_wait, for the agent."),
    _seconds(
        "fence_unreadable_after",
        120,
        0,
        "Seconds after which the agent fences the providers of a card that stays unreadable.",
    ),
    _seconds(
        "report_unpublished_after",
        300,
        0,
        "Seconds after which the agent reports a ready slice that Nova does not offer. Make it "
        "several of Nova's update_resources_interval.",
    ),
    cfg.BoolOpt(
        "label_providers",
        default=True,
        help="Whether the agent gives verified providers its own traits. When false, "
        "it takes them away.",
    ),
    cfg.HostAddressOpt(
        "metrics_address", default="127.0.0.1", help="Where the agent serves its metrics."
    ),
    cfg.PortOpt("metrics_port", default=9839, help="The port for that. 0 serves none."),
    cfg.StrOpt(
        "metrics_textfile",
        regex="^/",
        help="A file to which the agent writes its metrics after each pass, for the node "
        "exporter. Its name should end in .prom.",
    ),
    cfg.BoolOpt(
        "restore_hardware",
        help="Whether the boot unit brings back MIG mode, VFs and the last seen slices. When "
        "true, it does so at once, on every card. When false, it leaves that to the host's own "
        "units. Unset, it gives those boot_wait, and then restores the cards that servers need.",
    ),
    cfg.StrOpt(
        "sriov_manage",
        default="sriov-manage",
        help="NVIDIA's program that enables VFs. A bare name is looked for on the PATH and in "
        "/usr/lib/nvidia.",
    ),
    _seconds(
        "boot_wait",
        60,
        0,
        "Seconds for which the boot unit waits for libvirt, the driver and the host's own units. "
        "The time begins anew with each card that gets its VFs.",
    ),
    _seconds("boot_timeout", 300, 1, "Seconds after which the boot unit starts no further step."),
    cfg.ListOpt(
        "class_rules",
        default=[],
        help="How config generate names classes. Each rule is MODEL=CLASS or MODEL/PROFILE=CLASS, "
        "with shell wildcards, and the first that matches wins. {profile} in the class becomes "
        "the like of 1G_5GB. With no match the class is CUSTOM_MIG_{profile}.",
    ),
    cfg.StrOpt(
        "mig_parted_file",
        regex="^/",
        help="A mig-parted file that declares layouts, after those of the layout groups.",
    ),
    cfg.StrOpt("mig_parted_config", help="Which of its mig-configs to use, if it has several."),
    cfg.ListOpt(
        "keep_free",
        default=[],
        help="Turns on elastic slicing: how many free slices of each profile the agent keeps on "
        "the host, as PROFILE:COUNT, the most important first.",
    ),
    _seconds("hold_down", 300, 0, "Seconds for which elastic slicing leaves a new slice alone."),
    cfg.BoolOpt(
        "publish",
        default=False,
        help="Whether the agent reports its cards in Placement, for audit --fleet, make-room and "
        "balance. When false, it removes its reports.",
    ),
    cfg.BoolOpt(
        "accept_layouts",
        default=False,
        help="Whether the agent re-slices idle space when make-room or balance asks. Whoever may "
        "write to Placement can ask. It needs publish.",
    ),
    cfg.BoolOpt(
        "accept_drains",
        default=False,
        help="Whether the agent drains cards when vacate asks, and undrains those when reopen "
        "does. Whoever may write to Placement can ask. It needs publish.",
    ),
    _seconds(
        "wish_interval",
        10,
        1,
        "With either of those: seconds between two looks for a wish, beside the passes. Each is "
        "one request to Placement.",
    ),
]

LAYOUT_OPTIONS: list[cfg.Opt] = [
    cfg.ListOpt(
        "gpus",
        default=[],
        help="The cards that get this layout: addresses, or models with shell wildcards. Write "
        "one such group for each layout, under any name.",
    ),
    cfg.ListOpt("slices", default=[], help="The whole layout, as PROFILE:COUNT, or none."),
]

TYPE_OPTIONS: list[cfg.Opt] = [
    cfg.ListOpt(
        "traits",
        item_type=items.Checked(items.trait),
        default=[],
        help="Custom traits that the agent keeps on the providers of this type, and off those of "
        "other types. Write one such group for each type, named like [type_nvidia-474].",
    ),
    cfg.ListOpt(
        "aggregates",
        item_type=items.Checked(items.aggregate),
        default=[],
        help="The same, for the UUIDs of aggregates.",
    ),
    cfg.ListOpt(
        "vfs",
        item_type=items.Checked(items.address),
        default=[],
        help="Where the driver has no mdevs: the VFs that are kept with a vGPU of this type. "
        "A later layout set replaces the card's list, until that is edited.",
    ),
]


def list_opts() -> list[tuple[str | None, list[cfg.Opt]]]:
    return [(None, OPTIONS), ("layout_name", LAYOUT_OPTIONS), ("type_nvidia-474", TYPE_OPTIONS)]
