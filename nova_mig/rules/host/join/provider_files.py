"""Which providers the entries of provider.yaml are about."""

from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.host import Host
from nova_mig.model.placement import Provider
from nova_mig.model.provider_config import ProviderEntry


def name_of(host: Host, vf: PciAddress) -> str:
    """That of the VF's provider, whether or not it exists."""
    return f"{host.name}_{vf.libvirt_name}"


def entries_for(host: Host, name: str, uuid: str) -> list[ProviderEntry]:
    return [entry for entry in host.nova.provider_files.entries if entry.identity in (name, uuid)]


def set_inventories_aside(host: Host) -> Host:
    """Those that the files add stand for no vGPU, so we neither count nor reserve them."""

    def own(provider: Provider) -> Provider:
        entries = entries_for(host, provider.name, provider.uuid)
        added = {name for entry in entries for name in entry.classes}
        kept = tuple(held for held in provider.inventories if held.resource_class not in added)
        if not (added and kept):
            return provider
        return replace(provider, inventories=kept, added_classes=tuple(sorted(added)))

    if not (host.tree and host.nova.provider_files.entries):
        return host
    providers, cards = tuple(map(own, host.tree.providers)), tuple(map(own, host.tree.cards))
    return replace(host, tree=replace(host.tree, providers=providers, cards=cards))
