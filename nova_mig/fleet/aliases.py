"""The controller's PCI aliases, which no API shows."""

from collections.abc import Sequence

from nova_mig.errors import BadInput
from nova_mig.model.pci import Alias
from nova_mig.systems.nova import nova_conf, nova_files


def load(paths: Sequence[str]) -> dict[str, Alias]:
    config = nova_conf.read(nova_files.as_arguments(paths), {}).config
    if not (config.pci and config.pci.aliases):
        raise BadInput(
            f"{', '.join(paths)}: no alias in [pci] that Nova can read. Name nova-api's files."
        )
    return {alias.name: alias for alias in config.pci.aliases}
