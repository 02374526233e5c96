"""A cloud's life. To run it: python -m tests.life.fleet.life STEPS [SEED]"""

import random
import re
import sys
from collections import Counter

from tests.life import births
from tests.life.fleet.admins import Command
from tests.life.fleet.cloud import HostBirth, MemoryCloud
from tests.life.fleet.compute import FLAVORS, Fault
from tests.life.fleet.keystone import PROJECTS
from tests.life.fleet.oracle import BY_HAND, Oracle, holds_in, wish_in
from tests.life.machine import table
from tests.life.oracle import require
from tests.life.tenants import Tenants

ADMINS, TIMER = ("alice", "bob"), "timer"
WEIGHTS = {
    "time": 30,
    "work": 30,
    "agent": 4,
    "nova": 4,
    "make_room": 6,
    "vacate": 2.5,
    "reopen": 2,
    "balance": 1,
    "availability": 0.5,
    "release": 0.5,
    "sync": 0.3,
    "rest": 2,
    "build": 6,
    "delete": 3,
    "switch": 1,
    "lock": 1,
    "disable": 0.5,
    "migrate": 0.3,
    "kill": 4,
    "signal": 0.4,
    "spoil": 4,
    "pause": 0.3,
}
_WANTED = ["7g.40gb"] * 4 + ["4g.20gb"] * 2 + ["m7", "m7", "m7-fast", "m3-fast", "3g.20gb"]
_SMALL = ["m1", "m2", "m3"]  # There is often room for them, so that their holds come about.
_BUILT = (
    ["m1"] * 4 + ["m2"] * 3 + ["m3"] * 3 + ["m7", "m1-disk", "m1-fast", "v3", "v3", "t4", "a40"]
)
_SPOILT = {"/action": 4, "/inventories": 2, "/os-migrations": 3, "/servers/": 2, "/": 2}
_STEPS_IN_A_LIFE = 250


def _hosts(rng):
    zones, cells = rng.choice([1, 1, 2]), rng.choice([1, 1, 1, 2])
    for _ in range(rng.randint(2, 4)):
        other = rng.choice([None] * 6 + ["t4", "time-sliced", births.LAYOUTS[0]])
        yield HostBirth(
            tuple(filter(None, [rng.choice(births.LAYOUTS[:1] + births.LAYOUTS[3:]), other])),
            zone=f"zone{rng.randrange(zones)}",
            cell=rng.randrange(cells),
            cpus=rng.choice([2, 4, 16, 16]),
            is_fast=rng.random() < 0.4,
            release=rng.choice([29, 34, 34]),
            driver=rng.choice(["580.126.09"] * 9 + ["570.86.10"]),
            accepts_drains=rng.random() < 0.8,
        )
    if rng.random() < 0.2:
        yield from (HostBirth(("vfio",), "zone0", 0, is_fast=fast) for fast in (True, False))


def _fitting(node):
    offered = set(Tenants(node.host, node.nova).offers().values())
    return [name for name in _BUILT if FLAVORS[name].resource_class in offered] or _BUILT


class CloudLife:
    """Two admins and the timer act at once, while tenants build."""

    def __init__(self, seed, reached):
        self._rng, self._reached = random.Random(seed), reached
        specs = list(_hosts(self._rng))
        reached.update(f"card {c if isinstance(c, str) else 'MIG'}" for h in specs for c in h.cards)
        self.cloud = MemoryCloud(specs, seed)
        self._compute, self._oracle = self.cloud.compute, Oracle(self.cloud, reached)
        self._groups = [self._compute.group(policy) for policy in ("anti-affinity", "affinity")]
        self._skews = {admin: self._rng.choice([0, 0, -3600, 3600]) for admin in (*ADMINS, TIMER)}
        self._wanted = _WANTED + ["v3-fast"] * 8 * (specs[-1].cards == ("vfio",))
        self._running, self._interrupted = {}, {admin: [] for admin in ADMINS}
        self.story, self._reruns, self._was_refused = [specs], set(), False
        self._vacated = []  # The arguments of a reopen for each vacate.

    def live(self):
        for node in self.cloud.nodes:  # So that no card is free without a move.
            self._compute.create(self._pick(_fitting(node)), nodes=[node])
            self._step("build")
        self.cloud.rest()
        for event in self._rng.choices(list(WEIGHTS), list(WEIGHTS.values()), k=_STEPS_IN_A_LIFE):
            self._step(event)
        self._come_to_rest()

    def close(self):
        for command in self._running.values():
            command.kill()
        self.cloud.close()

    def _step(self, event):
        """Only an event that applies is a step."""
        if (what := getattr(self, event)()) is not None:
            self._reached.update(["steps", f"event {event}"])
            self.story.append((event, what))
            for command in [command for command in self._running.values() if command.has_ended]:
                self._ended(command)
            self._oracle.always()

    def _pick(self, items):
        items = list(items)
        return self._rng.choice(items) if items else None

    def _tenants_server(self):
        """Most often one that a plan is about to move."""
        named = set().union(*(self._oracle.named.get(c, ()) for c in self._running.values()))
        servers = list(self._compute.servers.values())
        self._oracle.changes += 1
        return self._pick(servers + [server for server in servers if server.uuid in named] * 2)

    def time(self):
        self._oracle.changes += bool(self.cloud.pass_time())
        for command in self._running.values():
            command.go_on()
        return ""

    def pause(self):
        """Long enough for wishes to expire, unless a command keeps them."""
        if self._running:
            return None
        self.cloud.pass_time(2000)
        return ""

    def work(self):
        if command := self._pick(self._running.values()):
            self._reached["state two commands at once"] += len(self._running) > 1
            command.go_on(self._rng.choice([1, 2, 5, 20, 200]))
        return command and command.admin

    def agent(self):
        node = self._pick(self.cloud.nodes)
        self._oracle.changes += 1
        return node.name if self.cloud.agent_pass(node) else None

    def nova(self):
        self._oracle.changes += 1
        self._compute.tick()
        return self._pick(self.cloud.nodes).nova.update()

    def build(self):
        self._oracle.changes += 1
        if len(self._compute.servers) > 1.8 * len(self.cloud.nodes):
            return None
        group = self._pick([None] * 6 + self._groups[:1] + self._groups)
        zone = self._pick([None, None, self._pick(self.cloud.nodes).zone])
        empty = [node for node in self.cloud.nodes if not node.host.servers]
        flavor, project = self._pick(_BUILT), self._pick(PROJECTS)
        if (
            (own := self._pick(self.cloud.api.access.items()))
            and own[1]
            and self._rng.random() < 0.5
        ):
            flavor, (project,), empty = *own, None
        server = self._compute.create(flavor, group, zone, empty, project=project)
        return server and (server.number, server.flavor.name, server.node.name)

    def delete(self):
        if server := self._tenants_server():
            self._compute.delete(server)
        return server and server.number

    def switch(self):
        if server := self._tenants_server():
            self._compute.switch(server, "SHUTOFF" if server.power == "ACTIVE" else "ACTIVE")
        return server and server.number

    def lock(self):
        if server := self._tenants_server():
            server.locked = not server.locked
        return server and server.number

    def disable(self):
        self._oracle.changes += 1
        node = self._pick([n for n in self.cloud.nodes if n.reason == BY_HAND] or self.cloud.nodes)
        node.enabled, node.reason = (True, None) if node.reason == BY_HAND else (False, BY_HAND)
        return node.name

    def migrate(self):
        """A third admin's, by hand, who takes their time to confirm it."""
        server, node = self._tenants_server(), self._pick(self.cloud.nodes)
        theirs = (m for m in self._compute.migrations if (m.by, m.status) == ("carol", "finished"))
        try:
            if migration := next(theirs, None):
                self._compute.confirm(migration.server)
            elif server:
                self._compute.migrate(server, node.service, live=False, by="carol")
        except Fault:
            return None
        return server and (server.number, node.name)

    def _command(self, admin, words):
        command = Command(self.cloud, admin, words, self._oracle, self._skews[admin])
        self._oracle.before_a_look(command)
        self._reached["state a clock that is an hour off"] += bool(self._skews[admin])
        return command

    def balance(self):
        if TIMER in self._running:
            return None
        self._running[TIMER] = self._command(TIMER, ["balance", "--yes"])
        return ""

    def _arguments(self):
        rng = self._rng
        what = self._pick(_SMALL if rng.random() < 0.2 else self._wanted)
        minutes = rng.choice([5, 9] if what in _SMALL else [0, 0, 2, 5])
        words = ["make-room", what, f"--hold={minutes}", "--wait=200"]
        words += [f"--migrate={rng.choice(['cold', 'cold', 'cold', 'live'])}"]
        words += [f"--aliases={self.cloud.aliases}"] * (what in FLAVORS)
        if what.startswith("m") and "--hold=0" not in words and rng.random() < 0.7:
            words.append(f"--project={self._pick(PROJECTS)}")
        words += ["--count=2"] * (rng.random() < (0.7 if "3" in what else 0.1))
        words += [f"--zone={self._pick(self.cloud.nodes).zone}"] * (rng.random() < 0.15)
        if rng.random() < 0.1 and (server := self._pick(self._compute.servers)):
            words.append(f"--exclude={server}")
        return words

    def _leaving(self):
        rng, node = self._rng, self._pick(self.cloud.nodes)
        words = ["vacate", node.name, "--wait=200", f"--aliases={self.cloud.aliases}"]
        words += rng.choice(
            [["--migrate=cold"]] * 3 + [["--migrate=live"], ["--migrate=live", "--or-cold"]]
        )
        words += [f"--gpu={self._pick(node.host.machine.cards).address}"] * (rng.random() < 0.25)
        return (
            words + ["--partial"] * (rng.random() < 0.3) + ["--parallel=3"] * (rng.random() < 0.5)
        )

    def make_room(self):
        return self._moving(self._arguments)

    def vacate(self):
        return self._moving(self._leaving)

    def reopen(self):
        admin = self._pick(a for a in ADMINS if a not in self._running)
        if admin and self._vacated:
            words = self._vacated.pop(0)
            self._running[admin] = self._command(admin, ["reopen", *words, "--wait=200", "--yes"])
            return admin, words
        return None

    def rest(self):
        if self._running:
            return None
        self.cloud.rest()
        self._oracle.at_rest()
        return ""

    def release(self):
        key = self._pick(key for p in self.cloud.reports() for key in holds_in(p.inventories))
        if key:
            self._oracle.changes += 1
            self._command(TIMER, ["hold", "release", key]).go_on()
        return key

    def sync(self):
        """With default flags, and nothing else happens meanwhile."""
        names, keystone = (
            sorted({FLAVORS[f].resource_class for f in _BUILT}),
            self._compute.keystone,
        )
        share, path = (self._pick(PROJECTS), self._pick(names)), self.cloud.folder / "quota.conf"
        path.write_text(
            "[project {}]\n{} = {}\n".format(*share, self._pick(["1", "3", "1%", "50%"]))
        )
        before = {(p, name): keystone.limit(p, name) for p in PROJECTS for name in names}
        self._command(TIMER, ["quota", "sync", f"--shares={path}"]).go_on()
        self._oracle.after_a_sync(before, [share])
        return path.read_text()

    def availability(self):
        """Nothing else happens while it looks."""
        words = ["availability", "--publish", f"--aliases={self.cloud.aliases}", "--format=json"]
        command = self._command(TIMER, words)
        command.go_on()
        self._oracle.after_availability(command)
        return ""

    def _moving(self, arguments):
        """It is a rerun, or follows its own dry run at once, or keeps to a saved plan."""
        if (admin := self._pick(a for a in ADMINS if a not in self._running)) is None:
            return None
        if self._interrupted[admin] and self._rng.random() < 0.7:
            self._running[admin] = self._rerun(admin)
            return admin, "again"
        words, path = arguments(), self.cloud.folder / f"plan-{len(self.story)}.json"
        dry = self._command(admin, [*words, f"--out={path}", "--format=json"])
        dry.go_on()
        if not dry.has_ended or dry.status:
            dry.kill()
            return admin, words, dry.err
        named = {move["server"] for move in dry.json["moves"]}
        if not named and self._rng.random() < 0.6:  # Tenants take the room instead.
            return self.build() or self.build() or (admin, words)
        is_saved = self._rng.random() < 0.5
        words += ["--yes", *([f"--plan={path}", "--format=json"] if is_saved else [])]
        command = self._running[admin] = self._command(admin, words)
        if named and self._rng.random() < 0.3:
            self._spoil(command)
        if is_saved:
            self._oracle.named[command] = named
        else:
            has_begun = lambda: any(method != "GET" for method, *_ in command.requests)  # noqa: E731
            command.go_on(until=has_begun)
            if "Following" not in command.err:
                self._oracle.named[command] = named
        return admin, words, sorted(named)

    def _rerun(self, admin):
        earlier = self._interrupted[admin].pop(0)
        gone = [
            w for w in earlier.words if "--exclude" in w and w[10:] not in self._compute.servers
        ]
        command = self._command(admin, [word for word in earlier.words if word not in gone])
        if "--format=json" in command.words:
            self._oracle.named[command] = self._oracle.named[earlier]
        self._reruns.add(command)
        is_open = any((m.by, m.status) == (admin, "finished") for m in self._compute.migrations)
        self._reached["state a rerun finds VERIFY_RESIZE"] += is_open
        return command

    def _writing(self):
        """Most often one whose server is on its way."""
        begun = [c for c in self._running.values() if c.admin in ADMINS and c.requests]
        moving = [c for c in begun if c.err.count("Moving ") > c.err.count("Moved ")]
        return self._pick(moving or (begun if self._rng.random() < 0.4 else ()))

    def kill(self):
        if command := self._writing():
            command.kill()
        return command and command.admin

    def signal(self):
        if command := self._writing():
            command.stop.set()
        return command and command.admin

    def spoil(self):
        command = self._pick(self._running.values())
        return command and self._spoil(command)

    def _spoil(self, command):
        """The next request of some kind is lost, or its answer is, or it misses a cell."""
        (part,) = self._rng.choices(list(_SPOILT), list(_SPOILT.values()))
        fate = self._pick(["request lost", "answer lost", "answer lost", "cell away"])

        def once(method, url, body):
            if part not in url or (part == "/inventories" and method == "GET"):
                return None
            command.spoil = lambda *request: None
            kind = (
                "move" if "migrate" in str(body).lower() else "list" if "os-migr" in url else None
            )
            self._reached.update([f"state {fate}: a {kind}"] * bool(kind))
            return fate

        command.spoil = once
        return command.admin, part, fate

    def _ended(self, command):
        del self._running[command.admin]
        if command.words[0] == "vacate":
            self._vacated.append([command.words[1], *(w for w in command.words if "--gpu" in w)])
        self.story.append((command.admin, command.words, command.status, command.out, command.err))
        self._oracle.after_a_command(command)
        self._reached["state another destination is tried"] += "Trying another" in command.err
        self._reached[f"exit {command.status}"] += 1
        is_final = "no way" in command.err and not re.search("--(plan|exclude)", str(command.words))
        if command in self._reruns and command.status == 3:
            self._was_refused |= not is_final or "nova-mig: server" in command.err
        is_open = any(words in command.err for words in ("under way", "until it expires"))
        # One that fails before its first step may have been a rerun.
        if command.words[0] in ("make-room", "vacate") and (
            is_open or command.status in (None, 1, 2)
        ):
            self._interrupted[command.admin].append(command)

    def _finish(self, command):
        command.spoil = lambda *request: None
        self._running[command.admin] = command
        while self._running:
            self._step("time")

    def _come_to_rest(self):
        for command in list(self._running.values()):
            command.spoil = lambda *request: None
        while self._running:
            self._step("time")
        for admin in ADMINS:
            for _ in range(len(self._interrupted[admin])):
                self._finish(self._rerun(admin))
            self._oracle.require_no_open_move(admin)
        self.cloud.rest()
        for provider in self.cloud.reports():
            wish = wish_in(provider.inventories)
            is_over = not wish or wish["_UNTIL"] * 60 <= self.cloud.clock.now
            # A refusal changes nothing, so what a killed run has left must then expire.
            require(is_over or self._was_refused, "a wish outlasts its rerun", wish)
        self.cloud.pass_time(660)
        self.cloud.rest()
        for node in self.cloud.nodes:
            for card in (*(["--gpu", c.address] for c in node.host.machine.cards), []):
                self._finish(
                    command := self._command("alice", ["reopen", node.name, *card, "--yes"])
                )
                require(command.status == 0, "a sound host cannot be reopened", command.err)
        self._finish(self._command("alice", ["clean", "--yes"]))
        require(not self.cloud.api.access, "a hold's flavor is left", self.cloud.api.access)
        self._oracle.once_all_is_over()


def live(steps, seed, reached=None):
    """Lives until so many steps have been taken. Returns how often each thing was reached."""
    reached = Counter() if reached is None else reached
    while reached["steps"] < steps:
        name = f"{seed}-{reached['lives']}"
        reached["lives"] += 1
        live_once(name, reached)
    return reached


def live_once(name, reached):
    life = CloudLife(name, reached)
    try:
        life.live()
    except Exception as error:
        running = [(c.admin, c.words, c.out, c.err) for c in life._running.values()]
        story = "\n".join(map(str, [*life.story, *running]))
        raise AssertionError(f"{story}\nThe life {name} ends in {error!r}") from error
    finally:
        life.close()


if __name__ == "__main__":
    print(table(live(int(sys.argv[1]), "".join(sys.argv[2:]))))
