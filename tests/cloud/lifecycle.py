"""What happens to a server with a slice. Each function runs inside the lab, on the first host."""

import subprocess

from nova_mig.lab.stack import compute
from tests.support import inside, servers
from tests.support import scenarios as s


def _check(found, status="ACTIVE"):
    assert (found["status"], servers.errors(found["id"])) == (status, []), found
    assert status not in ("ACTIVE", "VERIFY_RESIZE") or servers.has_its_gpu(found), found
    return found


def _act(server, action, arguments=None, status="ACTIVE"):
    return _check(servers.act(server, action, arguments), status)


def build(flavor, resource_class, host=None):
    servers.until(lambda: servers.offered(resource_class), f"the wait for {resource_class}")
    return _check(servers.build(flavor, **({"host": host} if host else {})))["id"]


def check(server):
    _check(servers.settled(server))


def stop_and_start(server):
    _act(server, "os-stop", status="SHUTOFF")
    _act(server, "os-start")


def hard_reboot(server):
    _act(server, "reboot", {"type": "HARD"})


def suspend(server):
    _act(server, "suspend", status="SUSPENDED")
    _act(server, "resume")


def shelve(server):
    host = servers.show(server)["OS-EXT-SRV-ATTR:host"]
    servers.act(server, "shelve")
    servers.until(lambda: not servers.allocated_vfs(server), "the offload")
    _check(servers.settled(server), "SHELVED_OFFLOADED")
    _act(server, "unshelve", {"host": host})


ON_ONE_HOST = (stop_and_start, hard_reboot, suspend, shelve)


def _confirm(server):
    servers.act(server, "confirmResize")
    servers.until(lambda: servers.show(server)["status"] != "VERIFY_RESIZE", "the confirmation")
    return _check(servers.settled(server))["OS-EXT-SRV-ATTR:host"]


def resize(server, flavor):
    _act(server, "resize", {"flavorRef": flavor}, "VERIFY_RESIZE")
    return _confirm(server)


def move(server, action, arguments):
    """To any host, so it does not look at the domain. Returns that host."""
    assert servers.act(server, action, arguments)["status"] == "VERIFY_RESIZE", servers.errors(
        server
    )
    servers.act(server, "confirmResize")
    servers.until(lambda: servers.show(server)["status"] == "ACTIVE", "the confirmation")
    return servers.show(server)["OS-EXT-SRV-ATTR:host"]


def migrate(server, host):
    _act(server, "migrate", {"host": host}, "VERIFY_RESIZE")
    return _confirm(server)


def restart_nova_compute(number, vf, kind):
    """With a stale mdev for the agent to remove: by turns just before the start, and during it."""

    def plant():
        if vf not in (parent for parent, _ in inside.mdevs().values()):
            inside.make_mdev(100 + number, vf, kind)

    compute.SERVICE.stop()
    servers.until(lambda: not inside.state().on(vf), "the last stale mdev")
    if number % 2:
        plant()
    compute.SERVICE.start()
    if not number % 2:
        plant()
    compute.SERVICE.wait()
    assert number % 2 or s.mdev_id(100 + number) in inside.mdevs(), "it went during the start"
    assert " ERROR " not in compute.SERVICE.said(), compute.SERVICE.said()


def start_agent_on(host, log):
    with open(log, "w") as stream:
        subprocess.Popen(["nova-mig-lab", "on", host, "--", "nova-mig-agent"], stderr=stream)
