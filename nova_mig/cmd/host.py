"""The commands that work on one host, or on its snapshot."""

import argparse
import json
import logging
import signal
import sys
import threading
import time
from dataclasses import replace

from nova_mig.cmd import flags
from nova_mig.cmd.unchecked import report_unchecked
from nova_mig.errors import BadInput, Refused
from nova_mig.host import boot, snapshot
from nova_mig.host.apply import Applier, Outcome
from nova_mig.host.observe import Observer
from nova_mig.model.host import Host
from nova_mig.model.step import Action
from nova_mig.report import document, status, terminal, text
from nova_mig.rules.assessment import Assessment, assess
from nova_mig.rules.nova import retirement
from nova_mig.systems.linux import systemd

LOG = logging.getLogger(__name__)
_REPORTS = {
    "status": (status.page, document.status),
    "audit": (text.audit, document.audit),
    "plan": (text.plan, document.plan),
}


def run(args: argparse.Namespace) -> int:
    if args.command in ("apply", "boot"):
        return _apply(args) if args.command == "apply" else _boot(args)
    result = assess(observe(args), force=args.force)
    if args.command == "snapshot":
        print(snapshot.dump(result.host))
    elif args.format == "json":
        print(json.dumps(_REPORTS[args.command][1](result), indent=2))
    else:
        _REPORTS[args.command][0](terminal.console(), result)
    if report_unchecked(result.unchecked):
        return 1
    return 3 if args.command == "audit" and result.errors else 0


def observe(args: argparse.Namespace, *, new_host: bool = False) -> Host:
    if args.snapshot is None:
        options = replace(flags.options(args), new_host=new_host)
        return Observer(options, aggregates=args.command in ("plan", "snapshot")).observe()
    if args.nova_arguments or args.libvirt_uri or (args.config_file and args.command != "config"):
        raise BadInput(
            "a snapshot holds its own configuration. Leave out the flags that name files."
        )
    host = snapshot.load(args.snapshot)
    release = args.nova_release or host.nova.configured_release
    return replace(host, nova=replace(host.nova, configured_release=release))


def _apply(args: argparse.Namespace) -> int:
    observer = Observer(flags.options(args))
    if args.wait:
        _refuse_endless_wait(assess(observer.observe(), force=args.force))
    stop = stop_on_signals()
    outcome = Applier(observer, stop, force=args.force).run()
    while args.wait and not outcome.failures and _sleep_until_due(outcome.after, stop):
        later = Applier(observer, stop, force=args.force).run()
        outcome = Outcome(outcome.before, later.after, outcome.taken + later.taken, later.failures)
    after = outcome.after
    observer.memento.keep(after)
    print_outcome(args, outcome)
    _warn_of_next_boot(observer, after)
    waiting = args.wait and after.host.tree and after.host.tree.retired
    if stop.is_set() and (after.steps or waiting):
        LOG.error("nova-mig: stopped by a signal. Run nova-mig apply again to finish.")
        return 1
    if report_unchecked(after.unchecked) or outcome.failures:
        return 1
    if after.steps and not outcome.put_off:
        LOG.error("nova-mig: the host keeps changing, or undoes these steps. Try again.")
    return 3 if after.errors or after.doubt or waiting else int(bool(after.steps))


def _boot(args: argparse.Namespace) -> int:
    options, stop = flags.options(args), stop_on_signals()
    outcome = boot.restore(Observer(options), stop)
    print_outcome(args, outcome)
    if report_unchecked(outcome.after.unchecked) or outcome.failures or stop.is_set():
        return 1
    return 3 if outcome.after.errors else 0


def stop_on_signals() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(number, lambda number, frame: stop.set())
    return stop


def print_outcome(args: argparse.Namespace, outcome: Outcome) -> None:
    before, after = outcome.before, outcome.after
    if args.format == "json":
        report = document.applied(before, after, outcome.taken, outcome.failures)
        print(json.dumps(report, indent=2))
    else:
        text.applied(terminal.console(), before, after, len(outcome.taken))
    if outcome.put_off and after.steps:
        sys.stdout.flush()
        LOG.error(
            "nova-mig: nova-compute keeps starting anew, so the mdevs were left alone. Read its "
            "log, and run nova-mig apply once it has started, or while it is stopped."
        )


def _warn_of_next_boot(observer: Observer, result: Assessment) -> None:
    if result.unchecked or not any(vf.active and vf.workable for vf in result.view.vfs.values()):
        return
    if not systemd.boot_unit_enabled():
        cause = f"{systemd.BOOT_UNIT} is not enabled"
    elif not observer.options.repairs:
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


def _sleep_until_due(result: Assessment, stop: threading.Event) -> bool:
    """Without the lock, so that an agent can go on. False if there is nothing to wait for."""
    host = result.host
    dues = [retirement.deletable_at(host.nova, r) for r in host.tree.retired] if host.tree else []
    ahead = [due for due in dues if due is not None and due > host.observed_at]
    if not ahead or result.doubt:
        return False
    seconds = max(0.0, max(ahead) - time.time())
    LOG.info("Waiting %.0f s for Nova's cache to forget the retired providers.", seconds)
    return not stop.wait(min(seconds, threading.TIMEOUT_MAX))
