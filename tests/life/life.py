"""One host from its birth on. Each event is a tuple: a method's name, and its arguments."""

import json
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from tests.life import room
from tests.life.births import OPAQUE
from tests.life.host import Host, layout_of
from tests.life.nova import Nova
from tests.life.operators import Operator
from tests.life.oracle import Fault, Oracle, hand_set, require
from tests.life.runs import Killed, Runs
from tests.life.tenants import Tenants

_REPAIRS = ("apply", "boot", "agent")
_MOST_PASSES = 6  # Nova lifts some fences at each update, so those are set again and again.


class Life:
    def __init__(self, birth, reached=None):
        self.birth, self.story = birth, []
        self.reached = Counter() if reached is None else reached
        self.host = host = Host(birth)
        self.nova = Nova(host)
        self.oracle = Oracle(host, self.nova)
        self._folder = Path(tempfile.mkdtemp(dir="/dev/shm"))  # Each save waits for the disk.
        self.runs = Runs(host, self.nova, self.oracle, self._folder)
        self.tenants, self.operator = (
            Tenants(host, self.nova),
            Operator(host, self.nova, self.oracle),
        )
        self.layouts = {card.address: layout_of(card) for card in host.machine.cards}  # Last had.
        self._is_damaged = False

    def close(self):
        shutil.rmtree(self._folder)

    def do(self, event):
        self.story.append(event)
        self.reached[f"event {event[1] if event[0] == 'run' else event[0]}"] += 1
        self.host.now += 1
        self._happen(event)

    def _happen(self, event):
        name, *arguments = event
        owner = next(each for each in (self, self.tenants, self.operator) if hasattr(each, name))
        getattr(owner, name)(*arguments)

    def wait(self, seconds):
        self.host.now += seconds

    def nova_update(self):
        self.nova.update()

    def nova_restart(self):
        self.nova.start()

    def agent_restart(self):
        self.runs.stop_agent()

    def fail(self, what):
        if card := self.host.card(what) if ":" in what else None:
            card.fault = "it does not answer"
        elif ":" not in what:
            self.host.down.add(what)

    def recover(self):
        self.host.down.clear()
        for card in self.host.machine.cards:
            card.fault = None

    def sicken(self, address, how):
        """how is a fault of the lab's, or a quirk. With r550, only Xids tell of a sick card."""
        if how == "manager":
            self.host.manager_runs = False
        elif card := self.host.card(address):
            if how == "no-iommu" or (how == "r550" and not card.is_sick):
                card.quirks.append(how)
            elif how.startswith("xid") or (how != "r550" and "r550" not in card.quirks):
                card.fail(how)

    def heal(self):
        """What a tenant has caused stays in the log."""
        self.host.manager_runs = True
        for card in self.host.machine.cards:
            card.recovery_action, card.xids = 0, [xid for xid in card.xids if xid in (13, 94)]
            card.quirks = [quirk for quirk in card.quirks if quirk != "no-iommu"]

    def damage(self, name, text):
        """With no text the file is gone."""
        path = self.runs.state_dir / name
        if path.exists() or text:
            path.parent.mkdir(exist_ok=True)
            path.unlink() if text is None else path.write_text(text)
            if name == "intents.json":
                self._is_damaged = text is not None
            self.oracle.lose_files()

    def kill(self, after):
        def act():
            raise Killed

        self.runs.upset({"write", "request"}, after, act)

    def meddle(self, after, event):
        """Not between a look and the card's change, where no lock of Nova's could be had."""
        self.runs.upset({"look", "wait", "request"}, after, lambda: self._happen(event))

    def garble(self, after):
        self.runs.upset({"answer"}, after, lambda: "garble")

    def run(self, *words):
        host, runs = self.host, self.runs
        self._note_hard_states(words[0])
        stored, words = (
            runs.stored(),
            [word.replace("PLAN", f"{runs.folder}/plan") for word in words],
        )
        self._note_request(words)
        if words[0] == "agent":
            run = runs.agent_pass()
        else:
            run = (runs.fleet_command if words[0] == "clean" else runs.command)(*words)
        unsafe = [f for f in run.json.get("findings", ()) if f["code"] == "plan-unsafe"]
        require(not unsafe, "a plan is held as unsafe", unsafe and unsafe[0]["message"])
        only_reads = words[0] in ("audit", "status", "plan") or {"--dry-run", "show"} & set(words)
        if only_reads or "Nothing was changed" in run.err:
            is_same = runs.stored() == stored and not runs.writes
            require(is_same, "changed though refused or only read", runs.writes or run.err)
        if words[0] == "audit" and run.status == 0:
            self.oracle.after_a_clean_audit()
        if words[0] == "drain" and run.status == 0 and not only_reads:
            self.oracle.drained.add(words[1])
        if words[0] in _REPAIRS and "--plan" not in words and self._has_seen_all(run):
            self._after_a_repair(run)
            if words[0] != "boot" and not self._is_damaged:
                self.oracle.after_a_look_at_sick_cards()
        self.layouts.update({c.address: layout_of(c) for c in host.machine.cards if c.instances})
        return run

    def _note_request(self, words):
        if "--forget-labels" in words:
            self.oracle.owed.clear()
        if words[0] in ("drain", "undrain") or words[:2] == ["layout", "set"]:
            card = words[2 if words[0] == "layout" else 1]
            self.oracle.asked.add(card)
            self.oracle.drained.discard(card)

    def _has_seen_all(self, run):
        host = self.host
        is_up = not (host.down - {"disk"} or any(card.fault for card in host.machine.cards))
        return is_up and not run.is_disturbed and self.nova.conf in (None, host.nova_conf)

    def _after_a_repair(self, run):
        self.oracle.after_a_whole_pass()
        host, excluded = self.host, self.host.our_conf.options.get("exclude_addresses")
        if run.status == 0 and not host.down:
            for server in host.servers.values():
                server.recorded = host.can_start(server) and server.card.address != excluded

    def _note_hard_states(self, command):
        host = self.host
        for card in host.machine.cards:
            servers = [server for server in host.servers.values() if server.card is card]
            providers = filter(None, map(host.provider, card.possible_vfs))
            is_drained = card.address in self.oracle.drained
            states = {
                "a drain with a claim": is_drained and any(not s.vgpu for s in servers),
                "a change of slices beside a label": command in ("drain", "layout")
                and any(map(hand_set, providers)),
                "a server that waits for its slice": servers and card.mig and not card.instances,
                "a server on a card with a new address": any(s.stranded for s in servers),
                "a damaged file on a card without mdevs": self._is_damaged and not card.mdevs,
                "a run beside another service's provider": self.birth.cyborg,
                "a sick card with a server": card.is_sick and servers,
                "a card that only an Xid calls sick": card.is_sick and "r550" in card.quirks,
                "a harmless Xid": card.xids and not card.is_sick,
                "a failed precondition": not (host.takes_guests(card) or card.is_sick),
                "a run with a full disk": "disk" in host.down,
                "a boot without Placement": command == "boot" and "placement" in host.down,
                "a boot under a drain": command == "boot" and is_drained,
            }
            self.reached.update(f"state {name}" for name, holds in states.items() if holds)

    def align(self, address):
        """If the audit says that an idle card's device_spec lines are wrong, he replaces them."""
        card = self.host.card(address)
        if card is None or card.mdevs or any(s.card is card for s in self.host.servers.values()):
            return
        found = self.runs.command("audit").json.get("findings", ())
        if any(f["subject"] == address and "config generate" in f["fix"] for f in found):
            generated = self.runs.command("config", "generate").json
            if generated:
                self.operator.take_lines(address, generated)

    def reboot(self, units, moved=None):
        """units: none, vfs, faithful (they make the last layout) or a layout of their own."""
        host = self.host
        for card in host.machine.cards:
            held = [vgpu for vgpu in card.vgpus if vgpu.uuid in host.named]
            if len(held) > 1 and len(held) == len(card.instances):
                self.reached["state a full card at a reboot"] += 1
        for number in host.servers:
            self.tenants.stop(number)
        self.nova.stop()
        self.runs.power_off()
        host.machine.reset()
        if moved and (card := host.card(moved)) and card.mdevs:
            self.layouts[self.operator.move_card(card).address] = self.layouts[moved]
            for server in [s for s in host.servers.values() if s.stranded and not s.vgpu]:
                self.tenants.delete(server.number)
        for card in host.machine.cards if units != "none" else ():
            layouts = {"vfs": (), "faithful": self.layouts[card.address]}
            own = layouts[units] if isinstance(units, str) else [p.split("@") for p in units]
            self.operator.run_units(card, own)
        host.now += 60

    def boot(self):
        """The boot unit, which runs before nova-compute."""
        host = self.host
        if self.nova.conf:
            return
        may_restore = host.our_conf.options.get("restore_hardware") is not False
        have_all = all(
            card.parents
            and room.without_a_seat(card, [s.type for s in room.waiting(host, card)]) == []
            for card in host.machine.cards
        )
        run = self.run("boot")
        is_up = "libvirt" not in host.down and not any(card.fault for card in host.machine.cards)
        if is_up and not run.is_disturbed and (may_restore or have_all):
            self.oracle.after_a_boot()

    def settle(self):
        """Everything comes up again, and an operator does what nova-mig tells him."""
        host = self.host
        self.recover()
        self.heal()
        self.runs.upset((), 0, None)
        for server in [
            server
            for server in host.servers.values()
            if not (server.sound and self._is_mapped(server))
        ]:
            self.tenants.delete(server.number)
        if self._is_damaged:
            (self.runs.state_dir / "intents.json").unlink(missing_ok=True)
            self._is_damaged = False
        self._bring_back_cards()
        self._bring_back_stranded_servers()
        self.runs.stop_agent()
        self.run("apply")
        for card in host.machine.cards:
            self.align(card.address)
        excluded = host.our_conf.options.get("exclude_addresses")
        require(self.nova.start() or excluded, "nova-compute does not start", host.definitions)
        if self.nova.conf:
            self._come_to_rest()

    def _is_mapped(self, server):
        """If not, a file gives its VF another type, and nothing says otherwise. It has to go."""
        host = self.host
        if server.card.mdevs:
            return server.stranded or host.mapped(server.parent) in (None, server.type)
        is_listed = server.parent in host.our_conf.vf_types.get(server.type, ())
        is_listed &= all(vgpu.type.id == server.type for vgpu in server.card.vgpus)
        return is_listed or server.recorded or host.nova_conf.passed[server.parent] != OPAQUE

    def _bring_back_cards(self):
        host = self.host
        own, host.our_conf.options = host.our_conf.options, dict(host.our_conf.options)
        host.our_conf.options["restore_hardware"] = True
        if any(not card.parents or room.waiting(host, card) for card in host.machine.cards):
            self.nova.stop()
            self.run("boot")
        if any(self.oracle.is_locked_out(card) for card in host.machine.cards):
            self.reached["second reboots"] += 1
            self.reboot("none")
            self.boot()
        host.our_conf.options = own
        for card in host.machine.cards:
            if not card.parents:  # Nothing was on record of it, and no server needs it.
                self.operator.run_units(card, self.layouts[card.address])

    def _bring_back_stranded_servers(self):
        host = self.host
        for server in [server for server in host.servers.values() if server.stranded]:
            is_excluded = "exclude_addresses" in host.our_conf.options
            if server.recorded and not (is_excluded or host.can_start(server)):
                self.run("apply")
                found = self.run("audit").json["findings"]
                advice = " ".join(f["fix"] for f in found if server.uuid in f["servers"])
                self.operator.follow(advice)
                self.reached["state advice that was followed"] += 1
                require(host.can_start(server), "the advice does not work", advice)
        for server in [server for server in host.servers.values() if server.stranded]:
            self.tenants.delete(server.number)  # It is migrated, as the next finding says.

    def _come_to_rest(self):
        for _ in range(_MOST_PASSES):
            self.host.now += 200
            self.nova.update()
            if not (self.run("agent").json["deferred"] or self.runs.writes):
                break
        self.run("agent")
        require(not self.runs.writes, "it never comes to rest", self.runs.writes)
        shown = self.runs.command("layout", "show").json["gpus"]
        intents = json.loads(self.runs.stored().get("intents.json", '{"intents": {}}'))["intents"]
        reslices = {item["card"] for item in intents.get("reslices", ())}
        self.oracle.once_settled({gpu["address"] for gpu in shown if gpu["drained"]}, reslices)
        if "exclude_addresses" not in self.host.our_conf.options:
            require(self.nova.update(), "Nova's update fails", self.host.servers)


def fault_of(birth, story):
    """The first that the story runs into, if any."""
    life = Life(birth)
    try:
        for event in story:
            life.do(event)
    except Fault as fault:
        return fault
    finally:
        life.close()
    return None


def shortened(birth, story, rule):
    """The story without the events that this fault can do without."""
    size = len(story) // 2
    while size:
        for start in range(len(story) - size, -1, -size):
            shorter = story[:start] + story[start + size :]
            if (fault := fault_of(birth, shorter)) and fault.rule == rule:
                story = shorter
        size //= 2
    return story
