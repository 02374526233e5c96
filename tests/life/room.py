"""What fits on a card, by the model of the driver alone. It shares nothing with our rules."""

from collections import Counter

from tests.life.host import type_of


def seats(card, name):
    """How many more vGPUs of the type the driver would make, and that could start."""
    kind = type_of(card, name)
    if kind is None or not card.parents:
        return 0
    if kind.profile_id is None:
        alike = all(vgpu.type.framebuffer_gb == kind.framebuffer_gb for vgpu in card.vgpus)
        return kind.max_instances - len(card.vgpus) if alike and not card.mig else 0
    taken = {vgpu.instance_id for vgpu in card.vgpus}
    own = (piece for piece in card.instances if piece.profile.id == kind.profile_id)
    return sum(piece.id not in taken for piece in own)


def without_a_seat(card, names):
    """Those of these types that would find none, if the driver were asked for each in turn."""
    given, left = Counter(), []
    for name in names:
        kind = type_of(card, name)
        rivals = [other for other in given if other.profile_id is None and other != kind]
        if kind and given[kind] < seats(card, name) and not rivals:
            given[kind] += 1
        else:
            left.append(name)
    return left


def can_add(card, names, beside):
    """Whether a slice for each of these types fits beside those slices."""
    if not names:
        return True
    kind = type_of(card, names[0])
    profile = next((p for p in card.product.profiles if kind and p.id == kind.profile_id), None)
    if profile is None or sum(other is profile for other, _ in beside) >= profile.max_count:
        return False
    return any(
        can_add(card, names[1:], [*beside, (profile, start)])
        for start in profile.starts
        if all(start + profile.size <= at or at + other.size <= start for other, at in beside)
    )


def has_room(card, names):
    """Whether these vGPUs could be made with nothing taken away. New slices may be added."""
    if not card.product.profiles and not card.parents:
        return True
    beside = [(piece.profile, piece.start) for piece in card.instances]
    return can_add(card, without_a_seat(card, names), beside)


def idle_on(host, parent, name):
    """The vGPUs there that Nova would give a server of that type, and that can start."""
    named = host.named
    there = (vgpu for vgpu in host.vgpus_on(parent) if vgpu.uuid not in named)
    return [vgpu for vgpu in there if vgpu.type.id == name and vgpu.can_start]


def waiting(host, card):
    """Its servers that have no vGPU yet, nor an idle one that Nova would give them."""
    found, given = [], Counter()
    for server in (server for server in host.servers.values() if server.card is card):
        if server.vgpu:
            is_served = server.vgpu in host.machine.vgpus
        else:
            given[server.parent] += 1
            is_served = given[server.parent] <= len(idle_on(host, server.parent, server.type))
        found += [] if is_served else [server]
    return found


def free_vfs(host, nova, card):
    """Without mdevs, those that Nova may hand out, each with its class."""
    devices = nova.devices if nova.conf else host.nova_conf.passed
    held = {server.parent for server in host.servers.values()}
    return {vf: name for vf, name in devices.items() if vf in card.possible_vfs and vf not in held}


def false_offers(host, nova, card):
    """How many of the servers that Placement would send to the card could not start."""
    if not card.mdevs:
        provider, vfs = host.provider(card.address), free_vfs(host, nova, card)
        if not (provider and provider.free):
            return 0
        return sum(not idle_on(host, vf, host.promises[name]) for vf, name in vfs.items())
    reading, hopeless, wanted = nova.reading, 0, []
    claims = Counter(server.parent for server in host.servers.values() if not server.vgpu)
    for parent in card.possible_vfs or [card.address]:
        provider = host.provider(parent)
        for name, number in provider.free.items() if provider else ():
            kind, promised = reading.of(parent)
            idle = max(0, len(idle_on(host, parent, kind)) - claims[parent])
            is_blocked = parent != card.address and host.vgpus_on(parent) and not idle
            if name != promised or kind is None or is_blocked:
                hopeless += number
            else:
                wanted += [kind] * (number - idle)
    first = [server.type for server in waiting(host, card) if server.sound]
    unseated = len(without_a_seat(card, first + wanted)) - len(without_a_seat(card, first))
    return hopeless + unseated


def unoffered(host, nova, card):
    """The mapped VFs on which a server could start, and that Placement does not offer."""
    if not card.mdevs:
        provider, vfs = host.provider(card.address), free_vfs(host, nova, card)
        are_true = all(idle_on(host, vf, host.promises[name]) for vf, name in vfs.items())
        lists = host.our_conf.vf_types  # A time-sliced card's is the operator's last word.
        is_listed = all(vf in lists.get(host.promises[name], ()) for vf, name in vfs.items())
        are_true = are_true and (is_listed or card.mig)
        return (
            list(vfs)
            if are_true and nova.conf.reported and not (provider and provider.free)
            else []
        )
    found, reading = [], nova.reading
    for parent in card.parents:
        provider, kind = host.provider(parent), reading.of(parent)[0]
        if kind is None or (provider and (provider.free or provider.allocations)):
            continue
        if idle_on(host, parent, kind) or (seats(card, kind) and not host.vgpus_on(parent)):
            found.append(parent)
    return found
