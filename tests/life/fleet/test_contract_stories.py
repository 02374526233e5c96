"""The contract, on the cloud in memory."""

import testtools

from nova_mig.fleet.observe import FleetObserver
from nova_mig.systems.openstack.cloud_api import CloudApi
from tests.life.fleet import contract
from tests.life.fleet.admins import Command, Session
from tests.life.fleet.cloud import HostBirth, MemoryCloud
from tests.support import depth
from tests.support.scenarios import SEVEN


class Ground:
    def __init__(self, cloud):
        self._cloud, self._nova = cloud, cloud.compute
        self._nodes = {node.name: node for node in cloud.nodes}
        self.hosts = list(self._nodes)
        api = CloudApi(Session(cloud, "alice").connection)
        self.observer = FleetObserver(api, len, timer=Command(cloud, "alice", ()))
        self.compute, self.placement = self.observer.compute, self.observer.placement
        self.group = self._nova.group

    def service(self, host):
        return self._nodes[host].service

    def until(self, condition):
        for _ in range(20):
            if found := condition():
                return found
            self._cloud.pass_time()
        raise AssertionError("it never comes to pass")

    def build(self, host, group=None, zone=None):
        server = self._nova.create("m1", group, zone, host and [self._nodes[host]])
        self._cloud.rest()
        return server.uuid

    def stop(self, server):
        self._nova.switch(self._nova.servers[server], "SHUTOFF")

    def lock(self, server):
        self._nova.servers[server].locked = True

    def delete(self, server):
        self._nova.delete(self._nova.servers[server])

    def set_enabled(self, host, enabled):
        self._nodes[host].enabled = enabled


@depth.one_test_for_each(contract.ALL)
class InMemory(testtools.TestCase):
    def check_that(self, name):
        cloud = MemoryCloud([HostBirth((SEVEN[:3],), zone) for zone in ("nova", "nova", "west")])
        self.addCleanup(cloud.close)
        contract.ALL[name](Ground(cloud))
