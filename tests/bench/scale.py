"""How the rules grow with the size of a host."""

import resource
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from nova_mig.host import snapshot
from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Vgpu
from nova_mig.model.host import MAX_CARDS, Domain
from nova_mig.rules.host.assessment import assess
from tests.bench import hosts
from tests.support import scenarios as s
from tests.support.world import World, read_config

RUNS = 7


def ordinary(number):
    """Each card is that of the other benchmarks, before its repair."""
    cards = [f"0000:{bus:02x}:00.0" for bus in range(0x41, 0x41 + number)]
    seen = [World(hosts.cards([card], first=n)).observe() for n, card in enumerate(cards, 1)]
    gpus = tuple(host.gpus[0] for host in seen)
    tree = replace(
        seen[0].tree,
        providers=tuple(provider for host in seen for provider in host.tree.providers),
        consumers=tuple(server for host in seen for server in host.tree.consumers),
    )
    mdevs = tuple(mdev for host in seen for mdev in host.mdevs)
    domains = tuple(domain for host in seen for domain in host.domains)
    return mapped(replace(seen[0], gpus=gpus, tree=tree, mdevs=mdevs, domains=domains))


def mapped(host):
    config = read_config(s.conf({s.TYPE_1G: [vf.address for gpu in host.gpus for vf in gpu.vfs]}))
    return replace(host, nova=replace(host.nova, config=config))


def at_the_limits(host):
    """Each VF has a provider and an mdev. Half the domains have one of those, and half none."""
    gpus, providers, mdevs, domains = [], [], [], []
    for gpu in host.gpus:
        addresses = [
            PciAddress(s.vf(number, gpu.address))
            for number in range(snapshot.MAX_ITEMS // MAX_CARDS)
        ]
        gpus.append(replace(gpu, vfs=tuple(replace(gpu.vfs[0], address=a) for a in addresses)))
        for address in addresses:
            mdev, server, used = s.mdev_id(len(mdevs)), s.server_id(len(mdevs)), len(mdevs) % 2
            name, model = f"{s.HOST}_{address.libvirt_name}", host.tree.providers[1 - used]
            consumers = (server,) if used else ()
            providers.append(replace(model, uuid=name, name=name, vf=address, consumers=consumers))
            mdevs.append(Vgpu(mdev, address, s.TYPE_1G, True, False, False))
            domains.append(Domain(server, "guest", False, False, (mdev,) if used else (), ()))
    tree = replace(host.tree, providers=tuple(providers), consumers=tuple(d.uuid for d in domains))
    return mapped(
        replace(host, gpus=tuple(gpus), tree=tree, mdevs=tuple(mdevs), domains=tuple(domains))
    )


def assessing(host):
    fresh, start = replace(host), time.process_time()  # The copy has nothing cached.
    assess(fresh).capacity  # noqa: B018
    return time.process_time() - start


def auditing(host):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "host.json")
        path.write_text(snapshot.dump(host))
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        done = subprocess.run(["nova-mig", "audit", "--snapshot", path], capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert done.returncode == 3 and b"plan-unsafe" not in done.stdout, done
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compare(seconds, small, large):
    """By turns, so that both meet the same load. That only ever adds time."""
    pairs = [(seconds(small), seconds(large)) for _ in range(RUNS)]
    return tuple(map(min, zip(*pairs, strict=True)))


def measure():
    most = ordinary(MAX_CARDS)
    few, many = compare(assessing, ordinary(8), most)
    yield (
        many <= 10 * few,
        f"assessing 64 cards: {many:.3f} s, {many / few:.1f} times 8 cards (target 10)",
    )
    usual, full = compare(auditing, most, at_the_limits(most))
    yield (
        full <= 5 * usual,
        f"audit of a snapshot at the limits: {full:.1f} s, {full / usual:.1f} times the "
        f"{usual:.1f} s of 64 ordinary cards (target 5)",
    )
