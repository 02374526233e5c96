"""Clouds for tests: as values, and written straight into the lab's Placement database."""

import contextlib
import sqlite3
import uuid

from nova_mig.lab import cloud, paths
from nova_mig.model.address import PciAddress
from nova_mig.model.cloud import Cloud, Flavor, Node
from nova_mig.model.placement import Inventory, Provider
from nova_mig.systems.openstack.provider_names import card_provider_name
from tests.support import scenarios as s

NOW = 1_800_000_000.0
CARDS = [f"0000:{bus:02x}:00.0" for bus in (0x17, 0x42, 0x81, 0xCA)]


def provider(vf, resource_class=s.CLASS_1G, capacity=1, used=0, traits=()):
    held = (Inventory(resource_class, capacity, used, None),)
    return Provider(str(uuid.uuid4()), vf, PciAddress(vf), held, (), tuple(traits), None)


def node(name, *providers, ram=65536, traits=()):
    own = (Inventory("VCPU", 64, 0, None), Inventory("MEMORY_MB", ram, 0, None))
    return Node(name, name, own, tuple(traits), tuple(sorted(providers, key=lambda p: p.vf)))


def cloud_of(*nodes, **more):
    return Cloud(NOW, more.pop("whole", True), nodes, **more)


def flavor(name="gpu", ram=4096, **specs):
    """resources1__X stands for resources1:X."""
    pairs = ((key.replace("__", ":"), str(value)) for key, value in specs.items())
    return Flavor(name, name, 2, ram, 0, tuple(sorted(pairs)))


def seven(card=s.GPU, **more):
    return [provider(s.vf(number, card), **more) for number in range(7)]


def _add(db, classes, name, parent, totals):
    row = db.execute(
        "INSERT INTO resource_providers (uuid, name, generation, root_provider_id, "
        "parent_provider_id, created_at) VALUES (?, ?, 1, ?, ?, CURRENT_TIMESTAMP)",
        (cloud.provider_uuid(name), name, parent or 0, parent),
    ).lastrowid
    db.execute(
        "UPDATE resource_providers SET root_provider_id = ? WHERE id = ?",
        (parent or row, row),
    )
    db.executemany(
        "INSERT INTO inventories (resource_provider_id, resource_class_id, total, reserved,"
        " min_unit, max_unit, step_size, allocation_ratio) VALUES (?, ?, ?, 0, 1, ?, 1, 1)",
        [(row, classes[key], total, total) for key, total in totals.items()],
    )
    return row


def plant_hosts(first, last):
    """Hosts of 28 VF providers. Through the API, a thousand would take a quarter of an hour."""
    cloud.placement("PUT", f"/resource_classes/{s.CLASS_1G}")
    with contextlib.closing(sqlite3.connect(paths.ROOT / "placement.db")) as db, db:
        classes = dict(db.execute("SELECT name, id FROM resource_classes"))

        for number in range(first, last):
            host = f"gpu{number:04}.test"
            root = _add(
                db, classes, host, None, {"VCPU": 64, "MEMORY_MB": 1 << 19, "DISK_GB": 4096}
            )
            for vf in (s.vf(n, card) for card in CARDS for n in range(7)):
                _add(db, classes, f"{host}_{PciAddress(vf).libvirt_name}", root, {s.CLASS_1G: 1})


def _name_all(card_providers):
    for kind, names in (
        ("resource_classes", {name for provider in card_providers for name in provider.numbers}),
        ("traits", {name for provider in card_providers for name in provider.traits}),
    ):
        for name in names:
            cloud.placement("PUT", f"/{kind}/{name}")


def send_card_provider(provider):
    """Through the API, so on any database."""
    _name_all([provider])
    made = cloud.placement(
        "POST", "/resource_providers", {"name": card_provider_name(provider.host, provider.card)}
    )
    inventories = {name: {"total": total} for name, total in provider.numbers.items()}
    for generation, (part, value) in enumerate(
        [("inventories", inventories), ("traits", sorted(provider.traits))]
    ):
        body = {"resource_provider_generation": generation, part: value}
        cloud.placement("PUT", f"/resource_providers/{made['uuid']}/{part}", body)


def plant_card_providers(card_providers):
    _name_all(card_providers)
    with contextlib.closing(sqlite3.connect(paths.ROOT / "placement.db")) as db, db:
        classes = dict(db.execute("SELECT name, id FROM resource_classes"))
        traits = dict(db.execute("SELECT name, id FROM traits"))
        for provider in card_providers:
            row = _add(
                db,
                classes,
                card_provider_name(provider.host, provider.card),
                None,
                provider.numbers,
            )
            db.executemany(
                "INSERT INTO resource_provider_traits (resource_provider_id, trait_id) "
                "VALUES (?, ?)",
                [(row, traits[name]) for name in provider.traits],
            )
