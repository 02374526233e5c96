"""Rules F1 to F6, judged from what is true of the cloud. It shares none of our rules."""

import itertools
import json
import re
from collections import Counter, namedtuple

from tests.life.fleet.compute import FAST, FLAVORS, HELD, VFIO_CLASS
from tests.life.oracle import require

Promise = namedtuple("Promise", "admin until hold number idle")
BY_HAND = "an operator's reason"
_WISH = "CUSTOM_NOVA_MIG_WISH"


def wish_in(inventories):
    names = (name for name in inventories if name.startswith(_WISH))
    return {name.removeprefix(_WISH): inventories[name]["total"] for name in names}


def holds_in(inventories):
    """The end of each, by its ID."""
    ids = (name for name in inventories if re.fullmatch(r"CUSTOM_NOVA_MIG_HOLD_\d+_ID", name))
    return {
        f"{inventories[name]['total']:06x}": inventories[f"{name[:-2]}UNTIL"]["total"] * 60
        for name in ids
    }


def _starts_of(inventories, key):
    named = (re.fullmatch(r"(.*_HOLD_\d+_)ID", name) for name in inventories)
    prefix = next(m[1] for m in named if m and inventories[m[0]]["total"] == int(key, 16))
    return {int(name.rpartition("_")[2]) for name in inventories if name.startswith(f"{prefix}AT_")}


def flag(words, name, default=None):
    given = (word.partition("=")[2] for word in words if word.startswith(f"--{name}="))
    return next(given, default)


def entries(path):
    lines = path.read_text().split("\n") if path.exists() else []
    return [json.loads(line) for line in lines if line]


def _units(start, profile):
    return frozenset(range(start, start + profile.size))


def _suits(live, server, node):
    """The hosts' drivers are of two branches that follow each other."""
    here, there = server.node.host.driver, node.host.driver
    return here == there if live else here <= there


class Oracle:
    def __init__(self, cloud, reached):
        self._cloud, self._compute, self._reached = cloud, cloud.compute, reached
        self.changes = 0  # By anyone else. No command can see one that comes during its last look.
        self._seen_by = {}  # How many there had been when each command began that.
        self.named = {}  # For a command, the servers that its dry run or saved plan has named.
        self._writers = {}  # By provider, who has written its wish.
        self._holds = {}  # What was promised, by provider and ID.

    def before_a_look(self, command):
        self._seen_by[command] = self.changes

    def _is_undisturbed(self, command):
        return self._seen_by.get(command) == self.changes

    def _note_a_change(self, command):
        if self._is_undisturbed(command):
            self._seen_by[command] += 1
        self.changes += 1

    def before_a_write(self, command, url, body):
        if command.words[0] == "quota":
            return
        if command.words[0] == "availability":
            require("/os-extra_specs" in url, "availability changes the cloud", url)
            return
        require("--yes" in command.words or "release" in command.words, "a dry run writes", url)
        if match := re.fullmatch("/os-services/(.*)", url):
            self._before_a_switch(command, match[1], body)
        elif match := re.fullmatch("/servers/(.*)/action", url):
            known = entries(command.record / "fleet-history.jsonl")
            last = [entry for entry in known if entry["step"].get("server") == match[1]][-1]
            is_its = (last["step"].get("server"), last["user"]) == (
                match[1],
                f"{command.admin} as admin",
            )
            require(is_its and last["result"] == "interrupted", "F6: a step has no record", url)
            if server := self._compute.servers.get(match[1]):
                self._before_an_action(command, server, body)
        elif match := re.fullmatch("/resource_providers/(.*)/inventories", url):
            self._before_a_wish(command, self._cloud.placement.providers[match[1]], body)
        self._note_a_change(command)

    def _before_a_switch(self, command, service, body):
        node = next(node for node in self._cloud.nodes if node.service == service)
        require(node.name == command.words[1], "another host is switched", service)
        if self._is_undisturbed(command):
            require(node.reason != BY_HAND, "an operator's disabling is undone", body)
        if body["status"] == "enabled" and self._is_undisturbed(command):
            self._reached["state a host is enabled again"] += 1
            for card in (card for card in node.host.machine.cards if card.mig and card.mdevs):
                offered = sum(node.host.provider(vf) is not None for vf in card.possible_vfs)
                require(
                    offered == len(card.instances), "enabled before its slices are offered", card
                )

    def _before_a_wish(self, command, provider, body):
        if body["resource_provider_generation"] != provider.generation:
            self._reached["state two writes to one wish meet"] += 1
            return
        now, old, new = (
            self._cloud.clock.now,
            wish_in(provider.inventories),
            wish_in(body["inventories"]),
        )
        before, after = holds_in(provider.inventories), holds_in(body["inventories"])
        for key in (key for key in before if after.get(key, 0) < before[key]):
            promise = self._holds.get((provider.uuid, key))
            may_end = key in command.words or not promise or promise.admin == command.admin
            require(may_end or promise.until <= now + 60, "F5: another's hold is shortened", key)
            self._holds.pop((provider.uuid, key), None)
        if old == new:
            return
        is_anothers = self._writers.get(provider.uuid) != command.admin
        # A wish can run out between a look and the write.
        is_in_force = old and old["_UNTIL"] * 60 > now + 60
        require(not (is_in_force and is_anothers), "F5: another's wish is replaced", (old, new))
        if new and self._is_undisturbed(command):
            require(new["_UNTIL"] * 60 > now, "a wish has expired as it is written", new)
        self._writers[provider.uuid] = command.admin

    def _before_an_action(self, command, server, body):
        if "confirmResize" in body:
            migration = self._compute.awaiting(server)
            # Nothing tells apart two requests for the very same move by one user of Keystone's.
            steps = (entry["step"] for entry in entries(command.record / "fleet-history.jsonl"))
            asked = {(step.get("server"), step.get("to")) for step in steps}
            is_twin = (
                migration and migration.by != "carol" and (server.uuid, server.node.name) in asked
            )
            is_own = migration is None or migration.by == command.admin or is_twin
            require(is_own, "another's migration is confirmed", server.uuid)
            return
        ((verb, arguments),) = body.items()
        to = next(node for node in self._cloud.nodes if node.service == arguments["host"])
        shown = set(re.findall(r"^Move (\S+)", command.out, re.M))
        named = self.named.get(command, shown)
        is_shown = server.uuid in named and (server.uuid in shown or not command.out)
        require(is_shown, "F3: a server moves that no plan has named", server.uuid)
        require(to.zone == server.node.zone, "F2: a server leaves its zone", server.uuid)
        require(
            _suits(verb != "migrate", server, to),
            "F1: a server moves to an unsuited driver",
            to.name,
        )
        require(not server.flavor.has_disk, "F2: a server moves with a device", server.uuid)
        require(
            flag(command.words, "exclude") != server.uuid, "an excluded server moves", server.uuid
        )
        require(self._is_in_scope(command, to), "a server leaves the scope", to.name)
        if self._is_undisturbed(command):
            live = verb != "migrate"
            self._reached[f"state a {'live' if live else 'cold'} move is judged"] += 1
            self._reached["state a move without mdevs"] += (
                server.flavor.resource_class == VFIO_CLASS
            )
            require(self._may_move(server, live), "F1: a server moves that must stay", server)
            if command.words[0] == "vacate":
                self._before_it_leaves(command, server, named, live)
                return
            is_reachable = self._is_reachable(command, server, named, live)
            require(is_reachable, "F2: a server moves for a goal out of reach", server.uuid)

    def _occupants(self, command):
        node = next(node for node in self._cloud.nodes if node.name == command.words[1])
        address, here = flag(command.words, "gpu"), node.host.servers
        own = (server for server in self._compute.servers.values() if server.number in here)
        return node, [s for s in own if address in (None, here[s.number].card.address)]

    def _before_it_leaves(self, command, server, named, live):
        node, occupants = self._occupants(command)
        require(server in occupants, "a server of another host or card moves", server.uuid)
        may_restart = "--or-cold" in command.words or flag(command.words, "migrate") == "cold"
        require(live or may_restart or server.power == "SHUTOFF", "a restart unasked", server.uuid)
        own = (
            m
            for m in self._compute.migrations
            if m.by == command.admin and m.began >= command.began
        )
        if any(m.status not in ("confirmed", "completed", "error") for m in own):
            self._reached["state two moves at once"] += 1
            return
        self._reached["state a server leaves a vacated host"] += 1
        require(flag(command.words, "gpu") or not node.enabled, "its host is open", node.name)
        for other in occupants if "--partial" not in command.words else ():
            is_ready = self._may_move(other, False) and other.uuid in named
            require(is_ready, "F2: a server moves, and the host cannot end empty", other.uuid)

    def after_availability(self, command):
        """By brute force: each free slice of the class counts, up to its host's CPUs."""
        for row in command.json["flavors"]:
            if (flavor := self._compute.flavors.get(row["flavor"])) is None:  # It is half made.
                continue
            number = 0
            for node in (node for node in self._cloud.nodes if node.zone == row["zone"]):
                root, tree = node.host.root, self._cloud.placement.providers.values()
                free = sum(
                    p.free.get(flavor.resource_class, 0)
                    for p in tree
                    if p.root == root.uuid and p.traits.isdisjoint(flavor.forbidden)
                )
                if node.enabled and (FAST in root.traits or not flavor.is_fast):
                    number += min(free, root.free.get("VCPU", 0))
            is_unknown = row["now"] is None and (flavor.has_disk or not number)
            require(is_unknown or row["now"] == number <= row["possible"], "a wrong figure", row)
            self._reached["state room is published"] += bool(number)

    def _is_in_scope(self, command, node):
        return flag(command.words, "zone", node.zone) == node.zone

    @staticmethod
    def _may_move(server, live):
        is_bound = server.group and server.group.policy == "affinity"
        is_ready = server.status == "ACTIVE" or (server.status == "SHUTOFF" and not live)
        return is_ready and not (server.locked or server.flavor.has_disk or is_bound)

    def _places(self, command, profile, flavor):
        """Each is a host, a card and the units of memory that such a slice would take."""
        for node in self._cloud.nodes:
            is_slow = flavor and flavor.is_fast and FAST not in node.host.root.traits
            if not node.enabled or is_slow or not self._is_in_scope(command, node):
                continue
            for card in (card for card in node.host.machine.cards if card.mig):
                if flavor and card.mdevs == (flavor.resource_class == VFIO_CLASS):
                    continue
                kind = next(p for p in card.product.profiles if p.name == profile)
                there = [i.start for i in card.instances if i.profile == kind]
                for start in kind.starts if card.mdevs else there:
                    yield node, card, _units(start, kind)

    def _holders(self, node, card, units):
        """The numbers of the servers that have any of those units."""
        vgpus = {
            server.number: node.host.vgpus_on(server.parent)
            for server in node.host.servers.values()
        }
        return {
            number
            for number, own in vgpus.items()
            for vgpu in own
            if vgpu.card is card and vgpu.instance
            if units & _units(vgpu.instance.start, vgpu.instance.profile)
        }

    @staticmethod
    def _may_hold(server, node, card, units):
        """The driver names a running guest's slice alone. A stopped one may have any other."""
        own = node.host.servers.get(server.number)
        if own is None or own.card is not card or server.status != "SHUTOFF":
            return False
        running = {vgpu.instance_id for vgpu in card.vgpus if vgpu.open}
        return any(
            units & _units(piece.start, piece.profile)
            for piece in card.instances
            if piece.profile.name == server.flavor.profile and piece.id not in running
        )

    def _is_reachable(self, command, mover, named, live):
        """By brute force: some choice of slices that needs this move can still be freed."""
        flavor = FLAVORS.get(command.words[1])
        places = list(self._places(command, flavor.profile if flavor else command.words[1], flavor))
        by_number = {server.number: server for server in self._compute.servers.values()}
        for chosen in itertools.combinations(places, int(flag(command.words, "count", 1))):
            numbers = set().union(*(self._holders(*p) for p in chosen))
            numbers.update(mover.number for p in chosen if self._may_hold(mover, *p))
            leaving = [by_number[n] for n in sorted(numbers)]
            may_go = all(s.uuid in named and self._may_move(s, live) for s in leaving)
            spent = Counter(node for node, _, _ in chosen if flavor)
            spent -= Counter(server.node for server in leaving)
            has_cpus = all(n <= node.host.root.free.get("VCPU", 0) for node, n in spent.items())
            if (
                mover in leaving
                and may_go
                and has_cpus
                and self._settle(command, leaving, chosen, spent, ())
            ):
                return True
        return False

    def _settle(self, command, leaving, taken, spent, arrived):
        if not leaving:
            return True
        server, *rest = leaving
        fellows = [m.node for m in self._compute.members(server.group)] if server.group else []
        fellows += [node for other, node in arrived if server.group and other.group is server.group]
        for node, card, units in self._places(command, server.flavor.profile, server.flavor):
            is_free = not any(card is other and units & held for _, other, held in taken)
            suits = (
                node is not server.node and node.zone == server.node.zone and node not in fellows
            )
            has_cpu = spent[node] < node.host.root.free.get("VCPU", 0)
            suits = suits and _suits(flag(command.words, "migrate") == "live", server, node)
            if is_free and suits and has_cpu and not self._holders(node, card, units):
                more = (
                    (*taken, (node, card, units)),
                    spent + Counter([node]),
                    (*arrived, (server, node)),
                )
                if self._settle(command, rest, *more):
                    return True
        return False

    def after_a_command(self, command):
        cloud, said = self._cloud, command.err
        for entry in entries(command.record / "fleet-history.jsonl"):
            if "has been deleted" in entry["result"]:
                is_gone = entry["step"]["server"] not in self._compute.servers
                require(is_gone, "F4: a server is taken for deleted", entry)
        moves = command.words[0] in ("make-room", "vacate")
        if command.status is None or not moves or "--yes" not in command.words:
            return
        is_whole = command.words[0] == "vacate" and "--partial" not in command.words
        if is_whole and command.status == 0 and self._is_undisturbed(command):
            self._reached["state a host or a card is emptied"] += 1
            require(not self._occupants(command)[1], "success, with a server left", command.out)
        if "may still be under way" not in said:
            self.require_no_open_move(command.admin, since=command.began)
        is_json = "--format=json" in command.words
        for hold in command.json.get("holds", ()) if is_json else ():
            provider = cloud.placement.named(f"nova-mig-card:{hold['host']}_{hold['address']}")
            if hold["id"] in holds_in(provider.inventories):  # Unless it was released at once.
                until, number = (
                    command.began + hold["minutes"] * 60,
                    int(flag(command.words, "count", 1)),
                )
                idle = _starts_of(provider.inventories, hold["id"])
                promise = Promise(command.admin, until, hold, number, idle)
                self._holds[provider.uuid, hold["id"]] = promise
                self._reached["state a hold is promised"] += 1
                self._reached["state a hold for a project"] += bool(hold["flavor"])

    def at_rest(self):
        """A project's slices are on offer to its flavor alone, or have a server."""
        for promise in self._holds.values():
            name, providers = promise.hold["flavor"], self._cloud.placement.providers.values()
            if name and promise.until > self._cloud.clock.now:
                require(name in self._compute.flavors, "a hold has lost its flavor", name)
                flavor = self._compute.flavors[name]
                own = [
                    provider
                    for provider in providers
                    if flavor.resource_class in provider.inventories and HELD in provider.traits
                    if provider.traits.isdisjoint(flavor.forbidden)
                ]
                require(len(own) >= promise.number, "a project lacks its held slices", promise)

    def after_a_sync(self, before, shares):
        """Takes each project's limit on each class before it, and those that the file names."""
        for (project, name), was in before.items():
            now, used = (
                self._compute.keystone.limit(project, name),
                self._compute.used(project)[name],
            )
            require(now >= min(was, used), "a project loses what it uses", (project, name, now))
            require(now > 0 or not was, "a class is closed unasked", (project, name))
            is_kept = (project, name) in shares or now >= min(was, 10**9)
            require(is_kept, "a project without a share is limited", (project, name, now))
            self._reached["state a limit is set"] += now != was

    def require_no_open_move(self, admin, since=0):
        for migration in (
            m for m in self._compute.migrations if m.by == admin and m.began >= since
        ):
            has_ended = migration.status in ("confirmed", "completed", "error")
            require(has_ended, "a move is left open", (migration.server.uuid, migration.status))

    def always(self):
        now = self._cloud.clock.now
        for server in self._compute.servers.values():
            require(server.status != "ERROR", "a server is in ERROR", server.uuid)
            if server.status in ("ACTIVE", "SHUTOFF"):
                own = server.node.host.servers[server.number]
                require(
                    own.vgpu in server.node.host.machine.vgpus, "a server has lost its vGPU", own
                )
                require(
                    own.running == (server.power == "ACTIVE"), "F2: its power state is another", own
                )
        for (uuid, key), promise in self._holds.items():
            held = holds_in(self._cloud.placement.providers[uuid].inventories)
            promise.idle.difference_update(self._starts_with_a_guest(promise.hold))
            is_spent = not (promise.idle or promise.hold["flavor"] or key in held)
            self._reached["state a hold has served and ended"] += is_spent and promise.until > now
            is_kept = is_spent or promise.until <= now or held.get(key, 0) >= promise.until
            require(is_kept, "F5: a hold ends before its time", (promise, held))

    def _starts_with_a_guest(self, hold):
        host = next(node.host for node in self._cloud.nodes if node.name == hold["host"])
        own = (s for s in host.servers.values() if s.running and s.card.address == hold["address"])
        vgpus = (vgpu for server in own for vgpu in host.vgpus_on(server.parent))
        return {vgpu.instance.start for vgpu in vgpus if vgpu.instance}

    def once_all_is_over(self):
        cloud, asked = self._cloud, set()
        for provider in cloud.placement.providers.values():
            require(not wish_in(provider.inventories), "a wish is left", provider.name)
            require(not holds_in(provider.inventories), "a hold is left", provider.name)
            require(HELD not in provider.traits, "a slice stays a project's", provider.name)
            is_open = all(not held["reserved"] for held in provider.inventories.values())
            require(is_open, "a fence is left", provider.name)
        for node in cloud.nodes:
            require(node.enabled or node.reason == BY_HAND, "a host stays disabled", node.name)
        for path in cloud.folder.glob("*/fleet-history.jsonl"):
            keys = [entry["wish"] for entry in entries(path) if entry["wish"]]
            asked.update(words for key in keys for words in (f"wish {key}", f"hold {key:06x}"))
        for agent in cloud.agents.values():
            for entry in entries(agent.state_dir / "history.jsonl"):
                if entry["step"]["action"] in ("create", "destroy", "drain"):
                    require(entry["asked_by"] in asked, "F6: nobody has asked for a slice", entry)
