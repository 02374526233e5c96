"""Where the servers of a dead host could go, and the commands that take them there."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from nova_mig.model.cloud import Cloud, MovableServer, Node
from nova_mig.model.finding import Finding, Severity
from nova_mig.rules.fleet.audit import reports, specs
from nova_mig.rules.fleet.plan import cards, moving, rehoming
from nova_mig.rules.fleet.plan.moving import HeldSlice
from nova_mig.rules.fleet.plan.rehoming import Home, Leaver

# From 2.95 an evacuated server ends stopped. Before that it keeps its state.
_SERVER = ("openstack", "--os-compute-api-version=2.84", "server")
_PROVIDER = ("openstack", "--os-placement-api-version=1.37", "resource", "provider")
_EVACUABLE = ("ACTIVE", "SHUTOFF", "ERROR")


def _leaver(cloud: Cloud, node: Node, mover: MovableServer) -> Leaver:
    """A dead host's last report still holds."""
    heard = reports.hear(node, cloud.observed_at, snapshot_at=0).cards
    if not (slices := moving.slices_of(mover, node, heard)):  # The first command has been run.
        asked = specs.slices(mover.server.flavor, {n for p in node.vfs for n in p.classes})
        report = next(iter(heard.values()), None)
        slices = tuple(HeldSlice(name, True, report, frozenset()) for name in asked.elements())
    return Leaver(mover, node, slices, (False,))


def check(
    cloud: Cloud, stranded: Sequence[tuple[Node, MovableServer]]
) -> Iterator[tuple[str, Finding]]:
    leavers = [_leaver(cloud, node, mover) for node, mover in stranded]
    whys = {leaver: _why_it_stays(leaver) for leaver in leavers}
    pool = map(cards.for_planning, cards.gather(cloud).cards)
    found = rehoming.Search(cloud, pool, is_urgent=True).run(x for x in leavers if not whys[x])
    homes = {home.leaver: home for home in found.homes}
    for leaver in dict.fromkeys((*homes, *leavers)):  # The largest first, as they must be taken.
        server = leaver.mover.server
        message = f"Server {server.title} is cut off."
        if home := homes.get(leaver):
            message += f" It could go to {home.node.name}. {_cost(leaver)} {home.warning}"
            commands = " && ".join(map(shlex.join, _commands(cloud, home)))
            fix = f"Only once {leaver.source.name} is powered off, run: {commands}"
        else:
            message += f" {whys[leaver] or found.homeless[leaver]}"
            fix = "Bring the host back. Or mend that, and audit again."
        finding = Finding(
            "server-stranded",
            Severity.ERROR,
            server.uuid,
            message.strip(),
            fix,
            servers=(server.uuid,),
        )
        yield leaver.source.name, finding


def _why_it_stays(leaver: Leaver) -> str:
    mover = leaver.mover
    if not leaver.slices:
        return "Placement knows no GPU of it, so only Nova's scheduler can find it a host."
    if mover.group and mover.group.policy == "affinity":
        return f"Its affinity group {mover.group.uuid} binds it to that host."
    if mover.server.status == "REBUILD" or any(
        key != leaver.source.uuid and "MEMORY_MB" in amounts for key, amounts in mover.held.items()
    ):
        return "It is on its way to another host already."
    return ""


def _cost(leaver: Leaver) -> str:
    words = "An evacuation loses all its data that is not on a volume or shared storage."
    return f"{words} It is locked, so ask its owner." if leaver.mover.server.locked else words


def _commands(cloud: Cloud, home: Home) -> Iterator[list[str]]:
    assert cloud.hypervisors
    leaver, there = home.leaver, home.node
    # Also for a slice that exists: an earlier server's make-room may have taken its place.
    for profile, number in Counter(s.place.profile for s in home.spots if s.place).items():
        flags = (f"--count={number}", f"--host={there.name}", "--hold=0", "--yes")
        yield ["nova-mig", "make-room", profile, *flags]
    if leaver.mover.server.status not in _EVACUABLE:
        yield [*_SERVER, "set", "--state=error", leaver.uuid]
    # The new host looks for each mdev provider of the allocation in its own tree, and fails.
    if vfs := [f"--provider={p.uuid}" for p in leaver.source.vfs if p.uuid in leaver.mover.held]:
        yield [*_PROVIDER, "allocation", "unset", *vfs, leaver.uuid]
    service = cloud.hypervisors[there.uuid].service_host
    # Not with --wait, which in some clients never ends.
    yield [*_SERVER, "evacuate", f"--host={service}", leaver.uuid]
