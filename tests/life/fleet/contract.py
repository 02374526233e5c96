"""What the admin's commands count on in Nova and Placement, through our own clients.

Each check holds of the cloud in memory and of the lab's real one. A ground has three hosts with
free 1g slices, of which the last is in the zone west, and it plays the tenant and the operator.
"""

from nova_mig.systems.openstack.compute_api import ENDED
from nova_mig.systems.openstack.http import Conflict, Rejected
from tests.support.scenarios import CLASS_1G


def _move(ground, server, host):
    """Returns the request's ID, and the migration once Nova has done its part."""
    compute = ground.compute
    earlier = {migration.uuid for migration in compute.migrations(instance_uuid=server)}
    request = compute.act(server, "migrate", {"host": ground.service(host)})

    def ended():
        new = [m for m in compute.migrations(instance_uuid=server) if m.uuid not in earlier]
        is_over = new and new[0].status in (*ENDED, "finished")
        return is_over and compute.server(server).status != "RESIZE" and new[0]

    return request, ground.until(ended)


def _refused(ground, server, host):
    before = ground.compute.server(server), ground.placement.held_by(server)
    request, migration = _move(ground, server, host)
    assert migration.status == "error", migration
    ground.until(
        lambda: (ground.compute.server(server), ground.placement.held_by(server)) == before
    )
    for known in (request, ""):
        why = ground.compute.why_a_move_failed(server, known)
        assert "No valid host" in why and request in why, why


def _declined(kind, call, *args):
    try:
        call(*args)
    except kind as error:
        return error.detail
    raise AssertionError(f"{call} takes {args}")


def a_cold_move_holds_both_slices_until_it_is_confirmed(ground):
    """Also that a lock stops no admin, and that a stopped server stays so."""
    (first, second, _), compute, placement = ground.hosts, ground.compute, ground.placement
    server = ground.build(first)
    ground.stop(server)
    ground.lock(server)
    held = placement.held_by(server)
    assert compute.server(server).locked
    _, migration = _move(ground, server, second)
    way = migration.kind, migration.status, migration.source, migration.destination
    assert way == ("migration", "finished", first, second), migration
    assert migration.user == ground.observer.api.access().user_id, migration
    assert abs(migration.began - ground.observer.now()) < 300, migration
    assert migration in compute.migrations(source_compute=ground.service(first))
    now = compute.server(server)
    assert (now.status, now.node) == ("VERIFY_RESIZE", second), now
    assert placement.held_by(migration.uuid) == held
    assert placement.held_by(server).keys().isdisjoint(held)
    again = server, "migrate", {"host": ground.service(first)}
    assert "Cannot 'migrate'" in _declined(Conflict, compute.act, *again)

    compute.act(server, "confirmResize", None)
    assert compute.migrations(instance_uuid=server)[0].status in ("confirming", "confirmed")
    ground.until(lambda: not placement.held_by(migration.uuid))
    ground.until(lambda: compute.server(server).status == "SHUTOFF")
    assert compute.migrations(instance_uuid=server)[0].status == "confirmed"
    assert "confirmResize" in _declined(Conflict, compute.act, server, "confirmResize", None)
    ground.delete(server)
    assert (compute.server(server), compute.migrations(instance_uuid=server)) == (None, [])


def the_scheduler_vets_a_host_that_is_named(ground):
    (first, second, third), compute = ground.hosts, ground.compute
    apart, together = ground.group("anti-affinity"), ground.group("affinity")
    one, other = (ground.build(host, group=apart) for host in (first, second))
    group = compute.group(compute.server(one).group)
    assert (group.policy, group.most_on_a_host, set(group.members)) == (
        "anti-affinity",
        1,
        {one, other},
    )
    _refused(ground, one, second)
    ground.set_enabled(third, False)
    _refused(ground, one, third)
    assert [h.name for h in compute.hypervisors().values() if not h.enabled] == [third]
    ground.set_enabled(third, True)
    assert "nowhere" in _declined(Rejected, compute.act, one, "migrate", {"host": "nowhere"})
    alone = ground.build(first, group=together)
    _refused(ground, alone, second)
    for server in (one, other, alone):
        ground.delete(server)


def only_a_zone_that_was_asked_for_binds_a_server(ground):
    (first, _, third), compute = ground.hosts, ground.compute
    zones = {hypervisor.name: hypervisor.zone for hypervisor in compute.hypervisors().values()}
    assert [zones[host] for host in ground.hosts] == ["nova", "nova", "west"], zones
    everyone = compute.hypervisors()
    assert compute.hypervisors(list(everyone)) == everyone
    bound, free = ground.build(None, zone="west"), ground.build(third)
    assert {bound, free} <= {server.uuid for server in compute.servers(third)}
    _refused(ground, bound, first)
    assert _move(ground, free, first)[1].status == "finished"
    compute.act(free, "confirmResize", None)
    ground.until(lambda: compute.server(free).status == "ACTIVE")
    for server in (bound, free):
        ground.delete(server)


def placement_answers_for_one_host_and_tells_the_time(ground):
    cloud, placement = ground.observer.all_trees(), ground.placement
    roots = {node.name: node.uuid for node in cloud.nodes}
    assert placement.able_to_give({"VCPU": 1}) == set(roots.values())
    assert placement.able_to_give({"VCPU": 10**6}) == set()
    asked = {"resources": f"VCPU:1,{CLASS_1G}:1", "in_tree": roots[ground.hosts[1]]}
    assert placement.candidates(asked).roots == {asked["in_tree"]}
    assert placement.candidates({**asked, "required": "STORAGE_DISK_SSD"}).roots == set()
    assert abs(ground.observer.api.placement.clock - cloud.observed_at) < 60


def a_disabled_host_keeps_its_reason_and_lets_servers_leave(ground):
    (first, second, _), compute = ground.hosts, ground.compute

    def service():
        return next(each for each in compute.hypervisors().values() if each.name == first)

    server = ground.build(first)
    compute.disable(service().service_id, "nova-mig vacate: né")
    assert (service().is_shut, service().disabled_reason) == (True, "nova-mig vacate: né")
    assert _move(ground, server, second)[1].status == "finished"
    compute.act(server, "confirmResize", None)
    ground.until(lambda: compute.server(server).status == "ACTIVE")
    compute.enable(service().service_id)
    assert (service().enabled, service().disabled_reason) == (True, "")
    ground.delete(server)


ALL = {
    check.__name__: check
    for check in (
        a_cold_move_holds_both_slices_until_it_is_confirmed,
        the_scheduler_vets_a_host_that_is_named,
        only_a_zone_that_was_asked_for_binds_a_server,
        placement_answers_for_one_host_and_tells_the_time,
        a_disabled_host_keeps_its_reason_and_lets_servers_leave,
    )
}
