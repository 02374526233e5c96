"""One update by Nova's own libvirt driver, PCI tracker and report client.

A script that imports nothing of ours, so that any Nova's interpreter can run it.
"""

from __future__ import annotations

import json
import logging
import os
import re
import sys
import time
import warnings
from pathlib import Path
from typing import Any

ATTEMPTS = 4  # As many as Nova's resource tracker makes.


def _wait_for_libvirt(host: Any) -> None:
    """libvirtd follows sysfs with a delay, which a periodic update rarely meets."""
    for _ in range(100):
        listed = " ".join([*host.list_mediated_devices(), *host.list_pci_devices()])
        there = [*os.listdir("/sys/bus/mdev/devices"), *os.listdir("/sys/bus/pci/devices")]
        if all(re.sub("[-:.]", "_", name) in listed for name in there):
            return
        time.sleep(0.05)


def _offers(tree: Any, host: str) -> dict[str, str]:
    providers = [tree.data(uuid) for uuid in tree.get_provider_uuids()]
    return {
        provider.name: ", ".join(
            f"{fields['total'] - fields.get('reserved', 0)} {name}"
            for name, fields in provider.inventory.items()
        )
        for provider in providers
        if provider.name.startswith(host + "_")
    }


def _use_pci_options_of(start: Path) -> None:
    import nova.conf
    from nova.conf import pci
    from oslo_config import cfg

    then = cfg.ConfigOpts()
    pci.register_opts(then)
    then([], default_config_files=[str(start / "nova.conf")], default_config_dirs=[])
    for name, value in then.pci.items():
        nova.conf.CONF.set_override(name, value, group="pci")


def _devices(virt: Any, start: Path) -> str:
    """While a nova-compute runs, those that were there at its start, and no others."""
    now = virt._get_pci_passthrough_devices()
    if not start.exists():
        return str(now)
    for device in json.loads(now):
        if (record := start / "devices" / device["address"]).exists():
            record.write_text(json.dumps(device))
    texts = (record.read_text() for record in sorted((start / "devices").iterdir()))
    return json.dumps([json.loads(text) for text in texts if text])


def _update_pci(devices: str, client: Any, admin: Any, tree: Any, host: str) -> None:
    """Nova's PCI tracker. It has no database here, so it knows of no claim."""
    from unittest import mock

    from nova import objects
    from nova.compute import pci_placement_translator
    from nova.pci import manager

    empty = objects.PciDeviceList(objects=[])
    with mock.patch.object(objects.PciDeviceList, "get_by_compute_node", return_value=empty):
        tracker = manager.PciDevTracker(admin, objects.ComputeNode(id=1, numa_topology=None))
    tracker.update_devices_from_hypervisor_resources(devices)
    for device in tracker.pci_devs:
        managed = device.extra_info.get("managed", "true")
        print(f"PCI {device.address} {device.dev_type} managed={managed}")
    allocations = client.get_allocations_for_provider_tree(admin, host)
    pci_placement_translator.update_provider_tree_for_pci(tree, host, tracker, allocations, [])


def update(host: str, release: int | None, start: Path) -> None:
    import libvirt
    import nova.conf
    from nova import context, exception, objects, version

    libvirt.registerErrorHandler(lambda context, error: None, None)  # Or it prints each one.
    objects.register_all()
    nova.conf.CONF([], project="nova", prog="nova-compute")
    if (start / "nova.conf").exists():
        _use_pci_options_of(start)
    from nova.scheduler.client import report
    from nova.virt import fake
    from nova.virt.libvirt import driver

    running = version.version_string()
    if release and not running.startswith(f"{release}."):
        print(f"The scenario names Nova {release}, but this is {running}.", file=sys.stderr)
    virt = driver.LibvirtDriver(fake.FakeVirtAPI())
    client, admin = report.SchedulerReportClient(), context.get_admin_context()
    root = client.get_provider_by_name(admin, host)["uuid"]
    _wait_for_libvirt(virt._host)
    started = time.monotonic()
    for attempt in range(1, ATTEMPTS + 1):
        tree = client.get_provider_tree_and_ensure_root(admin, root, name=host)
        before = _offers(tree, host)
        virt._update_provider_tree_for_vgpu(tree, host)
        if getattr(nova.conf.CONF.pci, "device_spec", None):
            _update_pci(_devices(virt, start), client, admin, tree, host)
        try:
            client.update_from_provider_tree(admin, tree)
            break
        except exception.ResourceProviderUpdateConflict:
            if attempt == ATTEMPTS:
                raise
    after = _offers(tree, host)
    changed = sorted(name for name in {*before, *after} if before.get(name) != after.get(name))
    for name in changed:
        print(f"{name}: {before.get(name, 'absent')} -> {after.get(name, 'deleted')}")
    seconds = time.monotonic() - started
    print(f"Nova {running} changed {len(changed)} providers in {seconds:.1f} s.")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    with open(sys.argv[1]) as stream:
        scenario = json.load(stream)
    try:
        update(scenario["host"], scenario["nova_release"], Path(sys.argv[2]))
    except Exception as error:  # Whatever Nova raises here, it raises in every build.
        sys.exit(f"nova-mig-lab: Nova's update failed: {type(error).__name__}: {error}")
