"""nova-mig apply and boot."""

import argparse
import json
import logging
import sys
import threading
from dataclasses import replace

from nova_mig.cmd import flags, host
from nova_mig.cmd.unchecked import report_unchecked
from nova_mig.errors import BadInput, Exit, Refused, Unavailable
from nova_mig.host import boot, saved_plan
from nova_mig.host.apply import Applier, Outcome
from nova_mig.host.host_systems import THIS_HOST, HostSystems
from nova_mig.host.observe import Observer
from nova_mig.host.site import LiveHost
from nova_mig.model.host import Host
from nova_mig.model.intents import Intents
from nova_mig.model.saved_plan import SavedPlan
from nova_mig.model.step import Action
from nova_mig.output import document, terminal, text
from nova_mig.rules.host import outlook
from nova_mig.rules.host.assessment import Assessment, assess
from nova_mig.rules.host.layouts import declarations
from nova_mig.rules.host.plan import approval, last_seen
from nova_mig.rules.nova import retirement
from nova_mig.rules.words import count, some
from nova_mig.systems.linux import systemd
from nova_mig.systems.linux.timer import Timer

LOG = logging.getLogger(__name__)
_MOST_SHOWN = 20
_HALF_DONE = (
    "Its steps up to here were taken, so providers can stay fenced, and a card without its "
    "slices, until the next apply."
)


def run(args: argparse.Namespace, systems: HostSystems = THIS_HOST) -> int:
    return _apply(args, systems) if args.command == "apply" else _boot(args, systems)


class _Job:
    """What this apply is to do, by its flags or by its saved plan."""

    def __init__(self, args: argparse.Namespace) -> None:
        if args.plan and (args.force or args.layouts or args.wait):
            raise BadInput(
                "the saved plan says what to do. Leave out --force, --layouts and --wait."
            )
        self.path, self.saved = args.plan, saved_plan.load(args.plan) if args.plan else None
        asked: SavedPlan | argparse.Namespace = self.saved or args
        self.options = replace(flags.options(args), new_host=asked.layouts)
        self._layouts = asked.layouts
        self._goals = host.goals(self.options, force=asked.force, layouts=asked.layouts)
        if self.saved:
            self._goals = replace(self._goals, approved_vfs=approval.vfs_with_slices(self.saved))
        self._begun = False

    def judge(self, seen: Host) -> Assessment:
        return assess(seen, self._goals, [approval.policy(self.saved)] if self.saved else ())

    def intend(self, result: Assessment) -> Intents | None:
        """Called under the lock, before anything is changed."""
        old = result.host.intents
        new = declarations.intend(result, self._goals.layouts) if self._layouts else old
        if self.saved and self.saved.host != result.host.name:
            raise BadInput(
                f"{self.path}: it is for {self.saved.host}, and this is {result.host.name}. Make "
                "a plan on this host."
            )
        if self.saved and old and new:
            self.require_approval(self.judge(replace(result.host, intents=new)))
            new = approval.intents(self.saved, old, new)
        self._begun = True
        return new

    def require_approval(self, result: Assessment) -> None:
        if self.saved and (others := approval.refused(self.saved, result.plan)):
            listed = some([step.deed for step in others], _MOST_SHOWN)
            done = _HALF_DONE if self._begun else "Nothing was changed."
            raise Refused(
                f"{self.path} lacks {count(len(others), 'step')} that the host now needs: "
                f"{listed}. {done} Make a new plan."
            )


def _apply(args: argparse.Namespace, systems: HostSystems) -> int:
    job = _Job(args)
    site = LiveHost(Observer(job.options, aggregates=True, systems=systems))
    if args.wait:
        _refuse_endless_wait(job.judge(site.look()))
    forgotten = {"forgotten_labels": _forget_labels(site, job)} if args.forget_labels else {}
    stop = systems.stop_on_signals()
    outcome = Applier(site, stop, job.judge).run(job.intend)
    while args.wait and not outcome.failures and _sleep_until_due(outcome.after, site.timer, stop):
        later = Applier(site, stop, job.judge).run()
        outcome = Outcome(outcome.before, later.after, outcome.taken + later.taken, later.failures)
    after = outcome.after
    print_outcome(args, outcome, forgotten)
    job.require_approval(after)
    _warn_of_next_boot(site, after)
    waiting = args.wait and after.host.tree and after.host.tree.retired
    if stop.is_set() and (after.steps or waiting):
        LOG.error("nova-mig: stopped by a signal. Run nova-mig apply again to finish.")
        return Exit.FAILED
    if report_unchecked(after.unchecked) or outcome.failures:
        return Exit.FAILED
    if after.steps and not outcome.deferred:
        LOG.error("nova-mig: the host keeps changing, or undoes these steps. Try again.")
    if after.errors or after.doubt or waiting:
        return Exit.ERRORS_REMAIN
    return Exit.FAILED if after.steps else Exit.DONE


def _forget_labels(site: LiveHost, job: _Job) -> list[document.Document]:
    """Only if the run that follows is not refused."""
    with site.lock():
        result = job.judge(site.look())
        if result.is_blind:
            entry = result.host.unchecked[0]
            raise Unavailable(
                f"could not check {entry.subject}: {entry.reason} Nothing was changed."
            )
        lost = {vf.address: vf.lost_labels for vf in result.view.vfs.values() if vf.lost_labels}
        kept = last_seen.without_lost_labels(result)
        job.intend(job.judge(outlook.advanced(job.judge(replace(result.host, last_seen=kept)))))
        if lost and not site.save_last_seen(kept):
            raise Unavailable("the labels cannot be forgotten. Make state_dir writable.")
    for vf, labels in lost.items():
        LOG.warning("nova-mig: forgot the labels of %s: %s.", vf, labels)
    if not lost:
        LOG.warning("nova-mig: no labels wait to be put back, so none was forgotten.")
    return [
        {"vf": vf, "traits": sorted(labels.traits), "aggregates": sorted(labels.aggregates)}
        for vf, labels in lost.items()
    ]


def _boot(args: argparse.Namespace, systems: HostSystems) -> int:
    options, stop = flags.options(args), systems.stop_on_signals()
    outcome = boot.restore(
        LiveHost(Observer(options, aggregates=True, systems=systems), "boot"), stop
    )
    print_outcome(args, outcome)
    if report_unchecked(outcome.after.unchecked) or outcome.failures or stop.is_set():
        return Exit.FAILED
    return Exit.ERRORS_REMAIN if outcome.after.errors else Exit.DONE


def print_outcome(
    args: argparse.Namespace, outcome: Outcome, more: document.Document | None = None
) -> None:
    """Takes further keys for the JSON."""
    before, after = outcome.before, outcome.after
    if args.format == "json":
        report = document.applied(before, after, outcome.taken, outcome.failures)
        print(json.dumps({**report, **(more or {})}, indent=2))
    else:
        text.applied(terminal.console(), before, after, len(outcome.taken))
    if outcome.deferred and after.steps:
        sys.stdout.flush()
        LOG.error(
            "nova-mig: nova-compute keeps starting anew, so the mdevs were left alone. Read its "
            "log, and run nova-mig apply once it has started, or while it is stopped."
        )


def _warn_of_next_boot(site: LiveHost, result: Assessment) -> None:
    if result.unchecked or not any(vf.active and vf.changeable for vf in result.view.vfs.values()):
        return
    if not site.systems.boot_unit_enabled():
        cause = f"{systemd.BOOT_UNIT} is not enabled"
    elif not site.options.repairs:
        cause = "mode is observe"
    else:
        return
    sys.stdout.flush()
    LOG.warning(
        "nova-mig: warning: %s, so nothing of ours restores mdevs at boot. After a reboot, a "
        "server's missing mdev can keep nova-compute from starting.",
        cause,
    )


def _refuse_endless_wait(result: Assessment) -> None:
    nova, tree = result.host.nova, result.host.tree
    retires = any(step.action is Action.RETIRE for step in result.steps)
    waiting = [retired for retired in tree.retired if not retired.consumers] if tree else []
    if (retires and retirement.cache_seconds(nova) is None) or any(
        retirement.deletable_at(nova, retired) is None for retired in waiting
    ):
        raise Refused(
            "--wait could take for ever: with resource_provider_association_refresh = 0 Nova "
            "never forgets a provider. Run apply without it, restart nova-compute, and run apply "
            "again."
        )


def _sleep_until_due(result: Assessment, timer: Timer, stop: threading.Event) -> bool:
    """Without the lock, so that an agent can go on. False if there is nothing to wait for."""
    host = result.host
    dues = [retirement.deletable_at(host.nova, r) for r in host.tree.retired] if host.tree else []
    ahead = [due for due in dues if due is not None and due > host.observed_at]
    if not ahead or result.doubt:
        return False
    seconds = max(0.0, max(ahead) - timer.now())
    LOG.info("Waiting %.0f s for Nova's cache to forget the retired providers.", seconds)
    return not timer.wait(stop, seconds)
