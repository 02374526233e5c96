"""The agent as a service: modes, signals, events, labels and metrics."""

import os
import signal
from pathlib import Path

from nova_mig.lab import cloud, paths
from nova_mig.lab.cards import products
from nova_mig.lab.scenario import PROJECT
from nova_mig.model.labels import VERIFIED
from tests.support import agent, depth, inside
from tests.support import scenarios as s
from tests.support.agent import AgentTest
from tests.support.scenarios import (
    CLASS_1G,
    CLASS_2G,
    CLASS_3G,
    GPU,
    GPU2,
    TYPE_1G,
    TYPE_2G,
    VF0,
    VF1,
    VF2,
    VF3,
    VF4,
)

AGGREGATE = "a0000000-0000-4000-8000-000000000000"
STATE = Path("/var/lib/nova-mig/last-seen.json")
NEVER = 3600


def refreshing(document, seconds):
    text = f"[compute]\nresource_provider_association_refresh = {seconds}\n"
    return {**document, "nova_conf": document["nova_conf"] + text}


class Service(AgentTest):
    def test_it_observes_then_repairs_and_then_is_quiet(self):
        self.start(refreshing(s.broken(), 1), mode="observe")
        before = self.state()
        self.start_agent()
        self.pass_by(3)
        self.assertEqual(before, self.state())
        self.assertEqual(1, self.log().count("Found mdev-stale"))
        self.assertLessEqual({"READY=1", "WATCHDOG=1"}, self.lab.call(agent.heard))
        second = self.lab.run("nova-mig-agent")
        self.assertEqual((1, 1), (second.returncode, second.stderr.count("another nova-mig-agent")))

        self.set_options(interval=1, mode="wrong")
        self.lab.call(agent.send, signal.SIGHUP)
        self.until_logged("Not reloaded")
        self.set_options(interval=1, agent_build_wait=0)
        self.lab.call(agent.send, signal.SIGHUP)
        self.until_logged("Cleared provider-retired")
        after = self.state()
        self.assertEqual({CLASS_1G: 1, CLASS_2G: 1, CLASS_3G: 1}, after.free)
        self.assertEqual(len(before.providers) - 1, len(after.providers))
        self.assertEqual(1, self.log().count("Cleared mdev-stale"))

        self.pass_by()
        logged, stored = self.log(), self.lab.call(os.stat, STATE).st_mtime_ns
        self.lab.call(inside.requests)
        self.pass_by(3)
        self.assertEqual({"GET"}, {line.split()[0] for line in self.lab.call(inside.requests)})
        self.assertEqual((logged, stored), (self.log(), self.lab.call(os.stat, STATE).st_mtime_ns))
        self.stop_agent()

    def test_events_and_edits_start_a_pass_at_once(self):
        servers = [s.server(1, "running", [VF0], [1])]
        self.start(s.pinned(servers=servers), interval=NEVER, label_providers=False)
        self.start_agent()
        self.until(lambda: self.metric("slice_memory_used_bytes"))
        self.lab.call(inside.domain, 1, "destroy")
        self.until(lambda: not self.metric("slice_memory_used_bytes"))
        self.lab.call(inside.remove_mdev, s.mdev_id(1))
        self.until_logged("Cleared mdev-missing")
        self.assertEqual(s.mdev_id(1), self.state().on(VF0))
        self.lab.call(inside.edit_nova_conf, f"{VF0},{VF1}", VF0)
        self.until(lambda: self.state().of(VF1) is None)

    def test_sigterm_finishes_the_step(self):
        self.start(s.sixteen_for_seven())
        self.start_agent()
        self.until_logged("pin the")
        self.stop_agent()
        state = self.state()
        self.assertEqual(self.log().count("pin the"), len(state.mdevs))
        self.assertEqual(set(state.mdevs), state.definitions)

    def test_a_build_puts_off_mdevs_but_no_fence(self):
        document = s.broken()
        document["servers"].append(s.server(2, "building"))
        self.start(document, agent_build_wait=NEVER)
        self.start_agent()
        self.pass_by(3)
        self.assertEqual((0, s.mdev_id(2)), (self.state().free_on(VF3), self.state().on(VF3)))
        self.lab.call(inside.offer, VF3, CLASS_3G)
        self.until(lambda: not self.state().free_on(VF3))
        self.assertEqual(1, self.log().count("to arrive"))
        self.set_options(interval=1, agent_build_wait=1)
        self.lab.call(agent.send, signal.SIGHUP)
        self.until_logged("Cleared mdev-stale")

    def test_it_says_when_nova_does_not_publish(self):
        self.start(
            s.pinned(providers={CLASS_1G: [VF0, VF1], CLASS_2G: [VF2]}), report_unpublished_after=2
        )
        self.start_agent()
        self.until_logged(f"Found provider-unpublished at {VF3}")
        self.assertGreater(self.metric("passes_total"), 0)
        self.control("nova-update")
        self.until_logged(f"Cleared provider-unpublished at {VF3}")

    def test_bad_options_stop_it_with_one_line(self):
        self.start(s.host())
        for option in ({"intervall": 3}, {"log_file": "/nowhere/agent.log"}):
            self.set_options(**option)
            done = self.lab.run("nova-mig-agent")
            self.assertEqual((2, 1), (done.returncode, done.stderr.count("\n")), done.stderr)


class Labels(AgentTest):
    @depth.slow_test
    def test_labels_come_back_and_others_stay(self):
        document = s.pinned()
        document["providers"][0].update(traits=["CUSTOM_BY_HAND"])
        groups = f"[type_{TYPE_2G}]\ntraits = CUSTOM_GOLD\naggregates = {AGGREGATE}\n"
        self.start(document, groups=groups)
        self.start_agent()
        card = "CUSTOM_NOVA_MIG_CARD_NVIDIA_A100_PCIE_40GB"
        wanted = {"CUSTOM_GOLD", VERIFIED, card, "CUSTOM_NOVA_MIG_PROFILE_2G_10GB"}
        self.until(lambda: VERIFIED in self.state().of(VF3)["traits"])
        self.assertEqual(wanted, set(self.state().of(VF2)["traits"]))
        url = f"/resource_providers/{cloud.provider_uuid(inside.name(VF2))}"
        self.lab.call(cloud.placement, "DELETE", url)
        self.control("nova-update")
        self.until(lambda: self.state().of(VF2)["aggregates"] == [AGGREGATE])
        self.assertLessEqual(wanted, set(self.state().of(VF2)["traits"]))

        self.set_options(interval=1, label_providers=False, groups=groups)
        self.lab.call(agent.send, signal.SIGHUP)
        self.until(lambda: VERIFIED not in self.state().of(VF3)["traits"])
        state = self.state()
        custom = [
            [t for t in state.of(vf)["traits"] if t.startswith("CUSTOM")] for vf in (VF0, VF2)
        ]
        self.assertEqual([["CUSTOM_BY_HAND"], ["CUSTOM_GOLD"]], custom)
        self.assertEqual([], state.of(VF0)["aggregates"])


class Metrics(AgentTest):
    def test_each_slice_has_its_owner_whatever_the_names(self):
        far, odd = s.vf(0, GPU2), 'g"1\\ <b>\n{x}'
        cards = [s.gpu(), s.gpu(["1g.10gb@0"], GPU2, "h100-pcie-80gb")]
        big = next(k.id for k in products()["h100-pcie-80gb"].types if k.name.endswith("1-10C"))
        document = s.host(
            s.conf(
                {TYPE_1G: [VF0, VF1, VF4], s.TYPE_3G: [VF3], big: [far]},
                classes={TYPE_1G: "CUSTOM_PLAIN"},
            ),
            {"CUSTOM_PLAIN": [VF0, VF1, VF4], "VGPU": [VF3, far]},
            cards,
            mdevs=[s.mdev(1, VF3, s.TYPE_3G), s.mdev(2, far, big), s.mdev(3, VF0, TYPE_1G)],
            servers=[
                {**s.server(1, "running", [VF3], [1]), "flavor": odd},
                s.server(2, "running", [far], [2]),
                s.server(3, "stopped", [VF0], [3]),
            ],
        )
        textfile = paths.ROOT / "nova-mig.prom"
        self.start(document, mode="observe", metrics_textfile=textfile)
        self.start_agent()
        self.pass_by()
        first = {"gpu": GPU, "vf": VF3, "profile": "3g.20gb", "class": "VGPU", "flavor": odd}
        first.update(server=s.server_id(1), project=str(PROJECT), mdev=s.mdev_id(1))
        self.assertEqual(3, self.metric("slice_in_use"))
        self.assertEqual(10 << 30, self.metric("slice_memory_used_bytes", **first))
        self.assertEqual(20 << 30, self.metric("slice_memory_size_bytes", **first))
        loads = self.lab.call(agent.samples, "slice_load_ratio")
        self.assertEqual([(s.server_id(2), 0.25)], [(x.labels["server"], x.value) for x in loads])
        plain = {"gpu": GPU, "class": "CUSTOM_PLAIN"}
        kinds = ("advertised", "real", "used")
        self.assertEqual([3, 2, 1], [self.metric(f"capacity_{kind}", **plain) for kind in kinds])
        self.assertEqual(1, self.metric("findings", code="capacity-overstated"))
        self.assertIn("nova_mig_slice_load_ratio{", self.lab.call(textfile.read_text))
        lint = self.lab.run("sh", "-c", f"promtool check metrics <{textfile}")
        self.assertEqual(0, lint.returncode, lint.stderr)
        listening = self.lab.run("ss", "-Hltn", "sport = 9839").stdout
        self.assertIn("127.0.0.1:9839", listening)
