"""Lives are lived in memory and in the lab, so that the stand-in cannot be the kinder one."""

import random
from dataclasses import replace

from tests.life import births, chance, lab
from tests.life.host import layout_of
from tests.life.life import Life
from tests.life.oracle import hand_set
from tests.support import depth
from tests.support import scenarios as s
from tests.support.lab import QUICK, LabTest

# The lab's clock cannot be set, so nothing may wait.
NO_WAITS = {**QUICK, "settle_time": 0, "agent_build_wait": 0, "boot_wait": 0}
DRAWS = [chance.tenant, chance.nova, chance.repair, chance.reslice, chance.edit, chance.reboot]
COMMANDS = ("agent", "apply", "audit", "drain", "undrain", "layout")


@depth.one_test_for_each(depth.sample(range(20), 1))
class Replay(LabTest):
    def check_seed(self, seed):
        rng = random.Random(seed)
        birth = births.draw(rng, only_usual=True)
        options = {**birth.ours.options, **NO_WAITS, "publish": False, "accept_layouts": False}
        birth = replace(birth, ours=replace(birth.ours, options=options))
        self.life = life = Life(birth)
        self.addCleanup(life.close)
        self.start(s.host(birth.nova.text, {}, birth.gpus))
        self.lab.call(lab.write_options, birth.ours.text())
        for draw in (chance.beginning, *rng.sample(DRAWS, len(DRAWS)), chance.repair):
            for name, *arguments in draw(rng, life):
                if replay := getattr(self, f"replay_{name}", None):
                    replay(*arguments)
        self.replay_nova_update()
        self.replay_run("agent")
        mig = [card.address for card in life.host.machine.cards if card.mig]
        self.assertEqual(self.ending(), self.lab.call(lab.ending, mig), life.story)

    def ending(self):
        host = self.life.host
        providers = {
            provider.name: (
                {
                    key: (held["total"], held["reserved"])
                    for key, held in provider.inventories.items()
                },
                sorted(provider.allocations),
                sorted(trait for trait in provider.traits if trait.startswith("CUSTOM_")),
                sorted(provider.aggregates),
            )
            for provider in host.placement.providers.values()
            if provider.parent
        }
        slices = {
            card.address: sorted(f"{name}@{start}" for name, start in layout_of(card))
            for card in host.machine.cards
            if card.mig
        }
        vgpus = sorted((vgpu.parent, vgpu.type.id) for vgpu in host.machine.vgpus.values())
        return slices, vgpus, len(host.definitions), providers

    def replay_run(self, *words):
        if words[0] in (*COMMANDS, "boot"):
            self.life.do(("agent_restart",))
            self.life.do(("run", *words))
            found = self.lab.call(lab.run, *words)
            self.assertEqual(self.life.runs.last.status, found, self.life.story)

    def replay_nova_update(self):
        if self.life.nova.conf:
            self.life.story.append(("nova_update",))
            self.assertEqual(
                self.life.nova.update(), self.lab.call(lab.nova_update), self.life.story
            )

    def replay_nova_restart(self):
        self.life.do(("nova_restart",))
        if self.life.nova.conf:  # The lab's nova-compute never fails to start.
            self.lab.call(lab.nova_restart)

    def replay_claim(self, number, parent):
        host = self.life.host
        self.life.do(("claim", number, parent))
        if server := host.servers.get(number):
            provider = host.provider(parent)
            self.lab.call(lab.claim, number, provider.name, provider.allocations[server.uuid])

    def replay_build(self, number):
        server = self.life.host.servers.get(number)
        if server is None or server.vgpu or not self.life.nova.conf:
            return
        self.replay_nova_update()
        self.life.do(("build", number))
        if number not in self.life.host.servers:
            self.lab.call(lab.delete, number, False)
        elif server.vgpu:
            self.lab.call(lab.build, number, str(server.parent), server.type, server.card.mdevs)

    def replay_stop(self, number):
        self.life.do(("stop", number))
        if (server := self.life.host.servers.get(number)) and server.vgpu:
            self.lab.call(lab.stop, number)

    def replay_start(self, number):
        self.life.do(("start", number))
        if (server := self.life.host.servers.get(number)) and server.running:
            self.lab.call(lab.start, number)

    def replay_delete(self, number):
        if server := self.life.host.servers.get(number):
            self.life.do(("delete", number))
            self.lab.call(lab.delete, number, bool(server.vgpu))

    def replay_label(self, vf, tier):
        self.life.do(("label", vf, tier))
        provider = self.life.host.provider(vf)
        traits = sorted(hand_set(provider))
        self.lab.call(lab.label, provider.name, traits, sorted(provider.aggregates))

    def replay_reboot(self, units, moved=None):
        self.life.do(("reboot", units))
        cards = [card for card in self.life.host.machine.cards if card.vfs]
        self.lab.call(lab.reboot, {str(card.address): layout_of(card) for card in cards})
        self.replay_run("boot")
