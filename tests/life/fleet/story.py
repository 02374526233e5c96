"""A base for short stories of the admin's commands, on a cloud in memory."""

from datetime import datetime

import testtools

from tests.life.fleet.admins import Command
from tests.life.fleet.cloud import HostBirth, MemoryCloud
from tests.life.fleet.oracle import wish_in
from tests.support.scenarios import MIXED

WHOLE = ("make-room", "7g.40gb", "--migrate=cold")


def host(*cards, **more):
    return HostBirth(cards or (MIXED,), **more)


def once(words, fate, method="GET"):
    """What becomes of the first request that has those words."""
    fates = [fate]
    return lambda *request: (
        fates.pop() if fates and request[0] == method and words in str(request) else None
    )


class CloudStory(testtools.TestCase):
    def born(self, *hosts):
        self.cloud = MemoryCloud(hosts)
        self.addCleanup(self.cloud.close)
        self.nova = self.cloud.compute

    def build(self, flavor, number, *, locked=False, **more):
        """On the host of that number, from 1."""
        server = self.nova.create(flavor, nodes=[self.cloud.nodes[number - 1]], **more)
        self.cloud.rest()
        server.locked = locked
        return server

    def two_in_the_way(self, *more, **second):
        """The first card is the only one that can be cleared."""
        self.born(host(), host(**second), *more)
        for number in range(2, len(self.cloud.nodes) + 1):
            self.build("m1", number, locked=True)
        return [self.build("m1", 1), self.build("m3", 1)]

    def begin(self, *words, admin="alice", spoil=None, **more):
        command = Command(self.cloud, admin, words, **more)
        command.spoil = spoil or command.spoil
        self.addCleanup(command.kill)
        return command

    def run_(self, *words, status=0, **more):
        command = self.begin(*words, **more).finish()
        self.assertEqual(status, command.status, command.out + command.err)
        return command

    def report(self, *words, **more):
        return self.run_(*words, "--format=json", **more).json

    def where(self, *servers):
        return [(self.cloud.nodes.index(server.node) + 1, server.status) for server in servers]

    def only_flavors(self, *names):
        self.cloud.api.specs = {name: self.cloud.api.specs[name] for name in names}

    def wishes(self):
        found = {p.name.partition(":")[2][:4]: wish_in(p.inventories) for p in self.cloud.reports()}
        return {name: wish for name, wish in found.items() if wish}

    def holds(self):
        return self.report("hold", "list")["holds"]

    def minutes_held(self):
        ends = (datetime.fromisoformat(hold["until"]).timestamp() for hold in self.holds())
        return [round((end - self.cloud.clock.now) / 60) for end in ends]

    def assert_only_a_hold_is_left(self, name):
        self.assertEqual(({}, [name]), (self.wishes(), [hold["host"] for hold in self.holds()]))

    def assert_untouched(self, command):
        self.assertEqual([], [request for request in command.requests if request[0] != "GET"])
