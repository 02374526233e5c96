"""What a domain's XML says of its GPUs and of its owner."""

import re
import xml.etree.ElementTree as ET
from xml.parsers import expat

from nova_mig.model.address import PciAddress

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_PCI = r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([0-9a-f]{1,2})\.0?([0-7])"  # QEMU wants no padding.
# As in vfio-pci,sysfsdev=/sys/bus/mdev/devices/UUID, or vfio-pci,host=42:00.0, or their JSON.
_MDEV_PATH = re.compile(rf"/sys/[^,\s]*/({_UUID})", re.IGNORECASE)
_DEVICE = re.compile(rf"(?:\bhost\W+|/sys/[^,\s]*/){_PCI}(?!/*\w)", re.IGNORECASE)


def parse(text: str) -> ET.Element:
    """Names lose their prefixes. libvirt keeps metadata whose prefix nothing declares."""
    builder, parser = ET.TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler = lambda name, fields: builder.start(name.rpartition(":")[2], fields)
    parser.EndElementHandler = lambda name: builder.end(name.rpartition(":")[2])
    parser.Parse(text, True)
    return builder.close()


def _qemu_arguments(xml: ET.Element) -> str:
    given = (*xml.findall("commandline/arg"), *xml.findall("override//property"))
    return " ".join(f"{item.get('name', '')}={item.get('value', '')}" for item in given)


def mdevs(xml: ET.Element) -> set[str]:
    sources = xml.findall("devices/hostdev[@type='mdev']/source/address")
    named = (
        *(source.get("uuid", "") for source in sources),
        *_MDEV_PATH.findall(_qemu_arguments(xml)),
    )
    return {uuid.lower() for uuid in named if uuid}


def devices(xml: ET.Element) -> set[PciAddress]:
    """Those that are passed through over PCI."""
    written = [
        [source.get(part, "") for part in ("domain", "bus", "slot", "function")]
        for source in xml.findall("devices/hostdev[@type='pci']/source/address")
    ]
    return {
        PciAddress("{:04x}:{:02x}:{:02x}.{:x}".format(*(int(part or "0", 16) for part in parts)))
        for parts in (*written, *_DEVICE.findall(_qemu_arguments(xml)))
    }


def from_nova(xml: ET.Element, path: str, attribute: str) -> str | None:
    found = xml.find(f"metadata/instance/{path}")
    return None if found is None else found.get(attribute)
