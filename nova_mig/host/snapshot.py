"""A host as versioned JSON."""

from nova_mig.errors import BadInput
from nova_mig.model.host import MAX_CARDS, Host
from nova_mig.systems.storage import stored

MAX_MIB = 16
MAX_ITEMS = 4096  # Of VFs, mdevs, domains and providers each.
_AGAIN = "Take it again with nova-mig snapshot."
_FORMAT = stored.Format("snapshot", "host", Host, 1, _AGAIN, "nova-mig-snapshot", MAX_MIB)


def dump(host: Host) -> str:
    return _FORMAT.dump(host)


def load(path: str) -> Host:
    host = _FORMAT.read(path)
    _check(path, host)
    return host


def _check(path: str, host: Host) -> None:
    providers = host.tree.providers if host.tree else ()
    unique: dict[str, list[object]] = {
        "cards": [gpu.address for gpu in host.gpus],
        "VFs": [vf.address for gpu in host.gpus for vf in gpu.vfs],
        "mdevs": [(mdev.uuid, mdev.vf) for mdev in host.mdevs],
        "domains": [domain.uuid for domain in host.domains or ()],
        "providers": [provider.vf for provider in providers],
    }
    for name, keys in unique.items():
        limit = MAX_CARDS if name == "cards" else MAX_ITEMS
        if len(keys) > limit:
            raise BadInput(f"{path}: more than the limit of {limit} {name}. {_AGAIN}")
        if len(set(keys)) < len(keys):
            raise BadInput(f"{path}: the snapshot is damaged (one of its {name} repeats). {_AGAIN}")
