"""Short ways to write a scenario. The same document feeds the lab and the in-memory world."""

import json

GPU, GPU2 = "0000:42:00.0", "0000:81:00.0"
TYPE_1G, TYPE_2G, TYPE_3G = "nvidia-474", "nvidia-475", "nvidia-476"
TYPE_4G, TYPE_7G = "nvidia-477", "nvidia-478"
CLASS_1G, CLASS_2G, CLASS_3G, CLASS_4G, CLASS_7G = (
    f"CUSTOM_MIG_{n}GB" for n in ("1G_5", "2G_10", "3G_20", "4G_20", "7G_40")
)
CLASSES = {
    TYPE_1G: CLASS_1G,
    TYPE_2G: CLASS_2G,
    TYPE_3G: CLASS_3G,
    TYPE_4G: CLASS_4G,
    TYPE_7G: CLASS_7G,
}
MIXED = ["2g.10gb@0", "1g.5gb@2", "1g.5gb@3", "3g.20gb@4"]
SEVEN = [f"1g.5gb@{start}" for start in range(7)]
A40_2Q, A40_4Q, A40_12Q = "nvidia-558", "nvidia-560", "nvidia-563"  # 24, 12 and 4 to a card.
T4_4Q, T4_8Q = "nvidia-232", "nvidia-233"
RTX, RTX_8Q, RTX_12Q = "rtx-pro-6000-server", "nvidia-1555", "nvidia-1558"  # 3 and 2 to a slice.
GFX = [f"1g.24gb+gfx@{start}" for start in (0, 3, 6, 9)]
HOST = "gpu1.test"


def vf(number, gpu=GPU):
    """The address of a card's VF, counting from 0."""
    return f"{gpu[:7]}:{(number + 4) // 8:02x}.{(number + 4) % 8}"


VF0, VF1, VF2, VF3, VF4, VF5 = map(vf, range(6))
ALL = [vf(number) for number in range(16)]
USUAL = {TYPE_1G: [VF0, VF1], TYPE_2G: [VF2], TYPE_3G: [VF3]}
PUBLISHED = {CLASS_1G: [VF0, VF1], CLASS_2G: [VF2], CLASS_3G: [VF3]}
MAP_ONCE = {
    TYPE_1G: ALL[:7],
    TYPE_2G: ALL[7:10],
    TYPE_3G: ALL[10:12],
    TYPE_4G: [ALL[12]],
    TYPE_7G: [ALL[13]],
}


def mdev_id(number):
    return f"d{number:07x}-0000-4000-8000-000000000000"


def server_id(number):
    return f"5{number:07x}-0000-4000-8000-000000000000"


def gpu(slices=MIXED, address=GPU, card="a100-pcie-40gb", **more):
    return {"card": card, "address": address, "slices": list(slices), **more}


def mdev(number, address, kind, **more):
    return {"uuid": mdev_id(number), "vf": address, "type": kind, **more}


def server(number, state, holds=(), mdevs=()):
    uuids = list(map(mdev_id, mdevs))
    return {"uuid": server_id(number), "state": state, "holds": list(holds), "mdevs": uuids}


def conf(mapping, caps=None, classes=CLASSES):
    lines = ["[devices]", f"enabled_mdev_types = {','.join(mapping)}"]
    for kind, addresses in mapping.items():
        lines.append(f"[mdev_{kind}]")
        if addresses:
            lines.append(f"device_addresses = {','.join(addresses)}")
            lines += [f"mdev_class = {classes[kind]}"] if kind in classes else []
        if caps and kind in caps:
            lines.append(f"max_instances = {caps[kind]}")
    return "\n".join(lines) + "\n"


def host(mapping=USUAL, providers=PUBLISHED, gpus=None, **more):
    """By default one A100 with four slices, all mapped and published, and no mdevs."""
    if isinstance(providers, dict):
        providers = [{"class": name, "vfs": list(vfs)} for name, vfs in providers.items()]
    return {
        "host": HOST,
        "gpus": [gpu()] if gpus is None else gpus,
        "nova_conf": mapping if isinstance(mapping, str) else conf(mapping),
        "providers": providers,
        **more,
    }


def pinned(**more):
    mdevs = [
        mdev(1, VF0, TYPE_1G),
        mdev(2, VF1, TYPE_1G),
        mdev(3, VF2, TYPE_2G),
        mdev(4, VF3, TYPE_3G),
    ]
    return host(**{"mdevs": mdevs, **more})


def sixteen_for_seven(**more):
    return host({TYPE_1G: []}, {"VGPU": ALL}, [gpu(SEVEN)], **more)


def broken(**more):
    """A stale mdev, an orphan and a surplus, beside a running server."""
    return host(
        {TYPE_1G: [VF0, VF1, VF5], TYPE_2G: [VF2], TYPE_3G: [VF3]},
        {CLASS_1G: [VF0, VF1, VF5], CLASS_2G: [VF2, VF4], CLASS_3G: [VF3]},
        mdevs=[mdev(1, VF0, TYPE_1G), mdev(2, VF3, TYPE_2G, defined=True)],
        servers=[server(1, "running", [VF0], [1])],
        **more,
    )


def mapped_once(state="running", **more):
    """The mixed layout, pinned and published, with a server on its 3g slice at 4."""
    vfs = {VF0: TYPE_1G, VF1: TYPE_1G, ALL[7]: TYPE_2G, ALL[10]: TYPE_3G}
    usual = {
        "mdevs": [mdev(number, *item) for number, item in enumerate(reversed(vfs.items()), 1)],
        "servers": [server(1, state, [ALL[10]], [1])] if state else [],
    }
    return host(
        MAP_ONCE,
        {CLASS_1G: [VF0, VF1], CLASS_2G: [ALL[7]], CLASS_3G: [ALL[10]]},
        **{**usual, **more},
    )


def device_spec(vfs, resource_class=CLASS_1G, **more):
    entries = ({"address": vf, "managed": "no", "resource_class": resource_class} for vf in vfs)
    return "".join(f"device_spec = {json.dumps({**entry, **more})}\n" for entry in entries)


def vf_types(mapping):
    return "".join(f"[type_{kind}]\nvfs = {','.join(vfs)}\n" for kind, vfs in mapping.items())


def guest(number, state, address):
    """A server with a VF of a card that has no mdevs."""
    return {**server(number, state, [address[:8] + "00.0"]), "devices": [address]}


def without_mdevs(vgpus=None, types=None, offered=(VF0, VF1, VF2), card=None, **more):
    """By default an A100 with three 1g slices, all mapped and offered, and no vGPU yet."""
    usual = {
        "gpus": [{**(card or gpu(SEVEN[:3])), "mdevs": False, "vgpus": vgpus or {}}],
        "mapping": "[pci]\nreport_in_placement = true\n" + device_spec(offered),
        "providers": [{"class": CLASS_1G, "card": GPU, "total": len(offered)}],
        "nova_mig_conf": vf_types({TYPE_1G: [VF0, VF1, VF2]} if types is None else types),
    }
    return host(**{**usual, **more})
