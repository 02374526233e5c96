"""The lab's real cloud with three hosts, of which the last is in the zone west."""

import json

from nova_mig.fleet.observe import FleetObserver
from nova_mig.lab import paths
from nova_mig.systems.openstack import cloud_api
from tests.cloud import lifecycle
from tests.life.fleet import contract
from tests.support import scenarios as s
from tests.support import servers

HOSTS = [s.HOST, "gpu2.test", "gpu3.test"]
OPTIONS = {"publish": True, "accept_layouts": True, "accept_drains": True}
_OPTIONS = "[DEFAULT]\ninterval = 2\nnova_start_wait = 0\n" + "".join(
    f"{k} = true\n" for k in OPTIONS
)


def scenario(mapping, slices):
    text, card = s.conf(mapping), s.gpu(slices)
    others = [
        {"host": host, "gpus": [card], "nova_conf": text, "nova_mig_conf": _OPTIONS}
        for host in HOSTS[1:]
    ]
    return s.host(text, {}, [card], others=others, cloud=True)


def log_of(host):
    return paths.ROOT / f"agent-{host}.log"


def start_the_other_agents():
    for host in HOSTS[1:]:
        lifecycle.start_agent_on(host, log_of(host))


def are_at_rest():
    """Until then an agent may fence the one VF that the scheduler has picked on its host."""
    audits = (servers.on(host, "nova-mig", "audit", "--format=json") for host in HOSTS)
    codes = (found["code"] for audit in audits for found in json.loads(audit.stdout)["findings"])
    return {"capacity-overstated", "slice-unpinned", "inventory-stale"}.isdisjoint(codes)


def set_up():
    fields = {"name": "west", "availability_zone": "west"}
    key = servers.api("POST", "/os-aggregates", {"aggregate": fields})["aggregate"]["id"]
    servers.api("POST", f"/os-aggregates/{key}/action", {"add_host": {"host": HOSTS[-1]}})
    servers.add_flavor("1g", s.CLASS_1G)


class Ground:
    hosts = HOSTS

    def __init__(self):
        self.observer = FleetObserver(cloud_api.CloudApi(cloud_api.connect("lab", 120)), len)
        self.compute, self.placement = self.observer.compute, self.observer.placement

    def service(self, host):
        return host

    def until(self, condition):
        return servers.until(condition, "a wait of the contract")

    def group(self, policy):
        body = {"server_group": {"name": policy, "policy": policy}}
        return servers.api("POST", "/os-server-groups", body)["server_group"]["id"]

    def build(self, host, group=None, zone=None):
        where = {"host": host} if host else {"availability_zone": zone}
        found = servers.build("1g", hints={"group": group} if group else {}, **where)
        assert found["status"] == "ACTIVE", found
        return found["id"]

    def stop(self, server):
        servers.act(server, "os-stop")

    def lock(self, server):
        servers.act(server, "lock")

    def delete(self, server):
        assert servers.delete(server) == []

    def set_enabled(self, host, enabled):
        (row,) = servers.api("GET", f"/os-services?binary=nova-compute&host={host}")["services"]
        servers.api(
            "PUT", f"/os-services/{row['id']}", {"status": "enabled" if enabled else "disabled"}
        )


def check(name):
    contract.ALL[name](Ground())
