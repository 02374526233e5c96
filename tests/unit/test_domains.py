"""Each way in which a guest can hold a vGPU or a card."""

from dataclasses import replace

from nova_mig.model.goals import Goals
from nova_mig.model.host import Domain, Unchecked
from nova_mig.rules.host.assessment import assess
from nova_mig.rules.host.layouts import requests
from nova_mig.systems.libvirt import domain_xml
from tests.support import scenarios as s
from tests.support.rules import RuleTest
from tests.support.scenarios import GPU2, VF0
from tests.support.world import World

MDEV = s.mdev_id(1)
QEMU = "xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'"


def with_argument(text):
    inner = f"<qemu:commandline><qemu:arg value='{text}'/></qemu:commandline>"
    return domain_xml.parse(f"<domain {QEMU}>{inner}</domain>")


class Xml(RuleTest):
    def test_an_mdev_in_qemus_arguments(self):
        for text in (
            f"vfio-pci,sysfsdev=/sys/bus/mdev/devices/{MDEV},display=off",
            f"vfio-pci,sysfsdev=/sys/devices/pci0000:40/{VF0}/{MDEV.upper()}",
            f'{{"driver": "vfio-pci", "sysfsdev": "/sys/bus/mdev/devices/{MDEV}"}}',
        ):
            xml = with_argument(text)
            self.assertEqual(({MDEV}, set()), (domain_xml.mdevs(xml), domain_xml.devices(xml)))

    def test_a_device_in_qemus_arguments(self):
        path = f"sysfsdev=/sys/bus/pci/devices/{VF0}"
        for text in (f"host={VF0[5:]}", f"host={VF0},x=1", "host=42:0.4", path, f"{path}/"):
            self.assertEqual({VF0}, domain_xml.devices(with_argument(f"vfio-pci,{text}")), text)

    def test_a_prefix_that_nothing_declares_hides_no_mdev(self):
        device = f"<hostdev type='mdev'><source><address uuid='{MDEV}'/></source></hostdev>"
        text = f"<domain><metadata><b:note/></metadata><devices>{device}</devices></domain>"
        self.assertEqual({MDEV}, domain_xml.mdevs(domain_xml.parse(text)))


class WholeCard(RuleTest):
    def test_a_stopped_server_keeps_it_as_it_is(self):
        world = World(s.pinned(gpus=[s.gpu(), s.gpu([], GPU2, mig=False, vfs=False)]))
        goals = Goals(turn_on=frozenset([GPU2]))
        self.assertEqual(2, len(assess(world.observe(), goals).steps))
        guest = Domain(s.server_id(9), "guest", False, False, (), ())
        world.domains.append(replace(guest, devices=(GPU2,)))
        result = assess(world.observe(), goals)
        self.assertEqual(((), ()), (result.steps, result.plan.violations))
        self.assertIn(guest.uuid, requests.obstacle(result, result.view.cards[GPU2]).reason)

    def test_without_libvirt_no_card_of_a_nova_host_counts_as_new(self):
        host = World(s.host(gpus=[s.gpu([], mig=False, vfs=False)])).observe()
        blind = replace(host, domains=None, unchecked=(Unchecked("libvirt", "down"),))
        goals = Goals(turn_on=frozenset([s.GPU]))
        self.assertEqual((), assess(blind, goals).steps)
        unused = replace(blind, nova=replace(blind.nova, files=()))
        self.assertEqual(2, len(assess(unused, goals).steps))
