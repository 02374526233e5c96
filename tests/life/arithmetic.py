"""What Nova's libvirt driver makes of nova.conf and the cards. It shares nothing with our rules.

tests/nova/test_reading.py holds it against that driver, for every file that the driver accepts.
"""

from collections import Counter


class Reading:
    """Takes the groups of enabled_mdev_types, in their order."""

    def __init__(self, groups, release):
        self._listed, self._others, self.caps = {}, None, {}
        if release < 29 and (len(groups) == 1 or not all(group.addresses for group in groups)):
            self._others = groups[0].type
            return
        for group in groups:
            for address in group.addresses:
                self._listed[address] = group.type, group.resource_class or "VGPU"
            if not (group.addresses or self._others):
                self._others = group.type
            if group.max_instances and release >= 29:
                self.caps[group.type] = group.max_instances

    def of(self, parent):
        """Its type, if it has any, and its class."""
        return self._listed.get(parent, (self._others or None, "VGPU"))

    def totals(self, available, mdevs):
        """Takes each parent's available instances by type, and each mdev's parent and type."""
        totals = Counter(at for at, kind in mdevs if at in available and self.of(at)[0] == kind)
        counted = Counter(self.of(parent)[0] for parent in totals.elements())
        for parent, kinds in available.items():
            kind = self.of(parent)[0]
            if kind not in kinds:
                continue
            if counted[kind] + kinds[kind] > self.caps.get(kind, float("inf")):
                totals[parent] = 0
            else:
                totals[parent] += kinds[kind]
                counted[kind] += kinds[kind]
        return dict(totals)
