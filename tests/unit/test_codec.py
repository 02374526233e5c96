"""What msgspec's releases do differently. Only tox -e oldest sees the old ones."""

import msgspec
import testtools

from nova_mig.errors import BadInput
from nova_mig.model.address import PciAddress
from nova_mig.systems.formats import codec
from nova_mig.systems.storage import stored

Types = dict[PciAddress, str]


class Keys(testtools.TestCase):
    def test_those_of_a_document_become_addresses(self):
        self.assertEqual({"0000:4a:00.4": "a"}, codec.convert({"0000:4A:00.4": "a"}, Types))
        self.assertRaises(msgspec.ValidationError, codec.convert, {"4a": "a"}, Types)

    def test_those_of_a_stored_file_become_addresses(self):
        kind = stored.Format("types.json", "types", Types, 1)
        (key,) = kind.parse('{"version": 1, "types": {"0000:4a:00.4": "a"}}', "file")
        self.assertEqual("0000:4a:00.0", key.first_on_bus)
        self.assertRaises(BadInput, kind.parse, '{"version": 1, "types": {"4a": "a"}}', "file")
