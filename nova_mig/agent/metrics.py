"""The agent's metrics. Their names and labels are kept from release to release."""

import time
from collections import Counter
from collections.abc import Iterator
from importlib import metadata

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from nova_mig.host.apply import Outcome
from nova_mig.model.gpu import Vgpu
from nova_mig.model.step import Action
from nova_mig.rules.host.assessment import Assessment
from nova_mig.rules.host.join import capacity, guests, health
from nova_mig.rules.host.join.state import VfState

_SLICE = ["gpu", "vf", "mdev", "profile", "class", "server", "project", "flavor"]


def _gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"nova_mig_{name}", text, labels=labels)


def _seen(whole: bool) -> Metric:
    text = "1 if the last look saw every system and card."
    return GaugeMetricFamily("nova_mig_host_seen", text, value=int(whole))


class Metrics(Collector):
    """Scrapes come from other threads, and read only values that are replaced whole."""

    def __init__(self) -> None:
        self.repairs = True
        self._version = metadata.version("nova-mig")
        self._host: list[Metric] = [_seen(False)]
        self._counts: dict[str, Counter[str]] = {
            "passes": Counter(dict.fromkeys(("good", "partial", "failed"), 0)),
            "steps": Counter(dict.fromkeys((action.value for action in Action), 0)),
            "step_failures": Counter(dict.fromkeys((action.value for action in Action), 0)),
        }
        self._last_good = self._duration = 0.0
        self.registry = CollectorRegistry()
        self.registry.register(self)
        # Not in the textfile, where its names would clash with the node exporter's own.
        self.served = CollectorRegistry()
        self.served.register(self)
        ProcessCollector(registry=self.served)

    def observed(self, result: Assessment) -> None:
        self._host = [
            *_capacity(result),
            *_findings(result),
            *_slices(result),
            *_health(result),
            _guests(result),
        ]

    def passed(self, outcome: Outcome | None, seconds: float) -> None:
        """None is a pass that saw nothing, after which no earlier figure may stand."""
        self._duration = seconds
        if outcome is None:
            self._host = [_seen(False)]
            self._counts["passes"]["failed"] += 1
            return
        self._counts["steps"].update(step.action.value for step in outcome.taken)
        self._counts["step_failures"].update(step.action.value for step, _ in outcome.failures)
        good = not (outcome.after.unchecked or outcome.failures)
        self._counts["passes"]["good" if good else "partial"] += 1
        if good:
            self._last_good = time.time()

    def collect(self) -> Iterator[Metric]:
        info = _gauge("agent_info", "Always 1.", "version", "mode")
        info.add_metric([self._version, "repair" if self.repairs else "observe"], 1)
        yield info
        for name, label, text in (
            ("passes", "result", "Passes, by how much they saw and did."),
            ("steps", "action", "Steps taken."),
            ("step_failures", "action", "Steps that failed."),
        ):
            counter = CounterMetricFamily(f"nova_mig_{name}", text, labels=[label])
            for key, value in self._counts[name].items():
                counter.add_metric([key], value)
            yield counter
        for name, text, figure in (
            ("last_good_pass_timestamp_seconds", "End of the last good pass.", self._last_good),
            ("pass_duration_seconds", "Length of the last pass.", self._duration),
        ):
            yield GaugeMetricFamily(f"nova_mig_{name}", text, value=figure)
        yield from self._host


def _capacity(result: Assessment) -> Iterator[Metric]:
    for name, text in (
        ("real", "Servers that the slices can serve."),
        ("advertised", "Servers that Placement offers room for."),
        ("used", "Allocations in Placement."),
    ):
        gauge = _gauge(f"capacity_{name}", text, "gpu", "class")
        for address, entries in result.card_capacity.items():
            for entry in entries:
                if (value := getattr(entry, name)) is not None:
                    gauge.add_metric([address, entry.resource_class], value)
        yield gauge


def _findings(result: Assessment) -> Iterator[Metric]:
    gauge = _gauge("findings", "Open findings.", "code", "severity")
    for labels, number in Counter((f.code, f.severity.value) for f in result.findings).items():
        gauge.add_metric(labels, number)
    unchecked = _gauge("unchecked", "1 for each system or card that was not seen.", "subject")
    for subject in dict.fromkeys(entry.subject for entry in result.unchecked):
        unchecked.add_metric([subject], 1)
    return iter([gauge, unchecked, _seen(not result.unchecked)])


def _health(result: Assessment) -> Iterator[Metric]:
    sick = _gauge("gpu_sick", "1 for a card that is sick, and 0 for one that is well.", "gpu")
    xids = _gauge("gpu_xid", "1 for each Xid since the card was set up.", "gpu", "xid")
    gauges = {
        "recovery_action": _gauge("gpu_recovery_action", "The driver's; 0 is none.", "gpu"),
        "rows_pending": _gauge("gpu_remap_pending", "1 if faulty memory awaits a reset.", "gpu"),
        "rows_failed": _gauge("gpu_remap_failed", "1 if mapping it out has failed.", "gpu"),
    }
    for gpu in result.host.gpus:
        if (why := health.sickness(gpu)) or gpu.hardware:
            sick.add_metric([gpu.address], int(bool(why)))
        for xid in gpu.xids:
            xids.add_metric([gpu.address, str(xid)], 1)
        for name, gauge in gauges.items():
            if gpu.hardware and (value := getattr(gpu.hardware.health, name)) is not None:
                gauge.add_metric([gpu.address], int(value))
    return iter([sick, xids, *gauges.values()])


def _guests(result: Assessment) -> Metric:
    labels = ("gpu", "server", "project", "flavor", "driver", "licence")
    gauge = _gauge("guest_info", "1 for each running guest of a card.", *labels)
    for tenant in (tenant for tenant in guests.of(result.view) if tenant.guest):
        domain = tenant.domain
        known = (domain.project, domain.flavor, tenant.driver, tenant.licence)
        gauge.add_metric([tenant.card.address, domain.uuid, *(it or "" for it in known)], 1)
    return gauge


def _slice_labels(result: Assessment, vf: VfState, mdev: Vgpu) -> list[str]:
    """By the domain that names the mdev, so that no name of a class or flavor matters."""
    domain = next(domain for domain in vf.domains if mdev.uuid in domain.mdevs)
    pool = result.allotted.pool(vf, mdev.type)
    return [
        *(vf.card.address, vf.address, mdev.mdev_uuid or "", pool.name if pool else ""),
        *(capacity.class_in_use(vf), domain.uuid, domain.project or "", domain.flavor or ""),
    ]


def _slices(result: Assessment) -> Iterator[Metric]:
    in_use = _gauge("slice_in_use", "1 for each slice that a server holds.", *_SLICE)
    gauges = {
        "memory_used": _gauge("slice_memory_used_bytes", "Its memory in use.", *_SLICE),
        "memory_total": _gauge("slice_memory_size_bytes", "Its memory in all.", *_SLICE),
        "load": _gauge("slice_load_ratio", "The busy share of its multiprocessors.", *_SLICE),
    }
    usage = {u.mdev: u for gpu in result.host.gpus if gpu.hardware for u in gpu.hardware.usage}
    for vf, mdev in ((v, m) for v in result.view.vfs.values() for m in v.actives):
        if mdev.uuid in result.view.named and vf.card.gpu:
            labels = _slice_labels(result, vf, mdev)
            in_use.add_metric(labels, 1)
            for name, gauge in gauges.items():
                if (value := getattr(usage.get(mdev.uuid), name, None)) is not None:
                    gauge.add_metric(labels, value)
    return iter([in_use, *gauges.values()])
