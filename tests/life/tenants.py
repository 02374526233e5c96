"""What happens to servers. An event that does not apply does nothing, so a story can be cut."""

from tests.life import room
from tests.life.host import Server


class Tenants:
    def __init__(self, host, nova):
        self._host, self._nova = host, nova

    def offers(self):
        """Each VF or card that the scheduler could give a server, with its class."""
        host, nova, found = self._host, self._nova, {}
        for card in host.machine.cards if nova.conf and "placement" not in host.down else ():
            if card.mdevs:
                for parent in card.possible_vfs or [card.address]:
                    if (provider := host.provider(parent)) and provider.free:
                        found[parent] = min(provider.free)
            elif not nova.conf.reported or ((whole := host.provider(card.address)) and whole.free):
                found.update(room.free_vfs(host, nova, card))
        return found

    def claim(self, number, parent):
        host, offers = self._host, self.offers()
        if parent not in offers or number in host.servers:
            return
        card, name = host.card(parent), offers[parent]
        kind = self._nova.reading.of(parent)[0] if card.mdevs else host.promises[name]
        is_true = not room.false_offers(host, self._nova, card)
        if not card.mdevs:
            is_true = bool(room.idle_on(host, parent, kind))
        elif host.vgpus_on(parent) and parent != card.address:
            is_true = bool(room.idle_on(host, parent, kind)) and name == self._class_of(parent)
        server = host.servers[number] = Server(number, card, parent, kind, True)
        server.sound = not card.mdevs or host.mapped(parent) == kind
        if provider := host.provider(parent):
            provider.allocate(server.uuid, name)
        host.root.allocate(server.uuid, "VCPU")
        if not is_true:  # Then it competes with the others that wait, and any of them may win.
            for rival in (server, *room.waiting(host, card)):
                rival.sound = False

    def _class_of(self, parent):
        return self._nova.reading.of(parent)[1]

    def build(self, number):
        """Also for one whose migration is reverted. One that fails is deleted."""
        server = self._host.servers.get(number)
        if server is None or server.vgpu or not self._nova.update():
            return
        if (vgpu := self._nova.spawn(server)) and self._host.takes_guests(server.card):
            self._hand_over(server, leaving=False)
            server.vgpu, server.type, server.sound = vgpu.uuid, vgpu.type.id, True
            server.running = vgpu.open = True
            server.recorded = False
        else:
            self.delete(number)

    def stop(self, number):
        if (server := self._host.servers.get(number)) and server.running:
            server.running = self._host.machine.vgpus[server.vgpu].open = False

    def start(self, number):
        server = self._host.servers.get(number)
        host = self._host
        if server and self._nova.conf and host.can_start(server) and host.takes_guests(server.card):
            server.running = host.machine.vgpus[server.vgpu].open = True

    def migrate(self, number):
        """Until that is confirmed by a delete, or reverted by a build, it keeps its allocation."""
        server = self._host.servers.get(number)
        if server and self._nova.conf and self._host.can_start(server) and not server.stranded:
            self.stop(number)
            server.vgpu = None
            self._hand_over(server, leaving=True)

    def _hand_over(self, server, *, leaving):
        former, server.leaving = server.consumer, leaving
        for provider in self._host.placement.providers.values():
            if former in provider.allocations:
                provider.allocate(server.consumer, provider.allocations.pop(former))

    def delete(self, number):
        self.stop(number)
        if server := self._host.servers.pop(number, None):
            self._host.placement.release(server.consumer)
