"""An unmodified nova-compute of any release, as far as GPUs go."""

import contextlib
import copy

from tests.life.arithmetic import Reading
from tests.life.placement import Refused
from tests.support import scenarios as s


class Nova:
    def __init__(self, host):
        self._host = host
        self.conf = None  # What it was started with. None while it does not run.
        self.started_at = None
        self.devices = {}  # The class of each VF that its PCI tracker found at its start.

    @property
    def reading(self):
        return Reading((self.conf or self._host.nova_conf).groups, self._host.release)

    def stop(self):
        self.conf = self.started_at = None

    def start(self):
        """False if it stops at once."""
        host = self._host
        self.stop()
        if host.down & {"libvirt", "placement"} or not self._finds_its_mdevs():
            return False
        self.conf, self.started_at = copy.deepcopy(host.nova_conf), host.now
        held = {server.parent for server in host.servers.values()}
        self.devices = {
            vf: name
            for vf, name in self.conf.passed.items()
            if vf in host.card(vf).vfs or vf in held
        }
        self.update()
        return True

    def _finds_its_mdevs(self):
        host = self._host
        if host.release < 30:
            named = {server.vgpu for server in host.servers.values() if server.card.mdevs}
            return named - {None} <= set(host.machine.vgpus)
        for (uuid, parent), (kind, _) in host.definitions.items():
            if not any(vgpu.uuid == uuid for vgpu in host.vgpus_on(parent)):
                try:
                    host.machine.create(parent, kind, uuid)
                except OSError:
                    return False
        return True

    def update(self):
        """False if it fails, as every build on the host then does.

        It has no cache, and so undoes a fence as early as the real one ever can.
        """
        host = self._host
        if not self.conf or host.down & {"libvirt", "placement"}:
            return False
        if any(card.fault for card in host.machine.cards):
            return False
        wanted = {**self._mdev_offers(), **self._pci_offers()}
        for parent, (_, total) in wanted.items():
            if total and not host.provider(parent):
                host.placement.add(host.provider_name(parent), host.root.uuid)
        try:
            for parent, (_, total) in wanted.items():
                if not total and host.provider(parent) and host.release >= 29:
                    host.placement.delete(host.provider(parent))
            for parent, (name, total) in wanted.items():
                if total:
                    self._publish(parent, name, total)
        except Refused:
            return False
        return True

    def _mdev_offers(self):
        host, reading = self._host, self.reading
        available = {
            parent: {
                kind.id: card.available(parent, kind)
                for kind in card.product.types
                if kind.id == reading.of(parent)[0]
            }
            for card in host.machine.cards
            if card.mdevs
            for parent in card.parents
        }
        mdevs = {key: kind for key, (kind, _) in host.definitions.items()}
        mdevs.update({(v.uuid, v.parent): v.type.id for v in host.machine.vgpus.values()})
        totals = reading.totals(available, [(at, kind) for (_, at), kind in mdevs.items()])
        return {parent: (reading.of(parent)[1], total) for parent, total in totals.items()}

    def _pci_offers(self):
        offers = {}
        for card in self._host.machine.cards if self.conf.reported else ():
            names = [name for vf, name in self.devices.items() if vf in card.possible_vfs]
            if not card.mdevs:
                offers[card.address] = (names[0] if names else None, len(names))
        return offers

    def _publish(self, parent, name, total):
        provider = self._host.provider(parent)
        old = provider.inventories.get(name, {})
        if self._host.card(parent).mdevs:
            traits = provider.traits | ({"OWNER_NOVA"} if self._host.release >= 34 else set())
            is_same = old.get("total") == total and not old["reserved"]
        else:
            traits, is_same = {"COMPUTE_MANAGED_PCI_DEVICE"}, old.get("total") == total
        if not is_same:
            provider.set_inventories({name: {"total": total}})
        provider.set_labels(traits, provider.aggregates)

    def spawn(self, server):
        """The vGPU that it gives a server which has its allocation. None if the build fails."""
        host = self._host
        if not self.update():
            return None
        if not server.card.mdevs:
            vgpu = host.machine.vgpus.get(server.parent)
            return vgpu if vgpu and vgpu.can_start else None
        kind = self.reading.of(server.parent)[0]
        for vgpu in host.vgpus_on(server.parent):
            if vgpu.type.id == kind and vgpu.uuid not in host.named:
                return vgpu if vgpu.can_start else None
        with contextlib.suppress(OSError):
            vgpu = host.machine.create(server.parent, kind, s.mdev_id(server.number))
            if host.release >= 30:
                host.definitions[vgpu.uuid, vgpu.parent] = kind, True
            return vgpu if vgpu.can_start else None
        return None
