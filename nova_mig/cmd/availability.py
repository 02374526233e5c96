"""nova-mig availability."""

import argparse
import json
import logging

from nova_mig.cmd.unchecked import fleet_status
from nova_mig.errors import BadInput
from nova_mig.fleet import availability
from nova_mig.fleet.observe import FleetObserver
from nova_mig.output import availability as report
from nova_mig.output import terminal
from nova_mig.rules.fleet.audit import specs
from nova_mig.rules.fleet.plan.availability import totals
from nova_mig.rules.words import count, some
from nova_mig.systems.openstack.cloud_api import CloudApi

LOG = logging.getLogger(__name__)


def run(args: argparse.Namespace, api: CloudApi, observer: FleetObserver) -> int:
    if args.withdraw:
        return _withdraw(args, observer)
    cloud = observer.with_hosts(observer.trees())
    flavors = observer.attempt("flavors", observer.compute.flavors)
    rooms = availability.count(observer, cloud, flavors) if flavors else []
    is_whole, failures = not observer.unchecked, list[Exception]()
    unknown = (room.flavor for room in rooms if room.now is None and specs.aliases(room.flavor))
    if is_whole and (names := sorted({flavor.name for flavor in unknown})):
        LOG.warning(
            "nova-mig: the devices of %s cannot be counted. That takes --aliases, and Nova's "
            "report_in_placement.",
            some(names, 5),
        )
    if args.publish:
        _, failures = availability.publish(observer, flavors or (), totals(rooms))
    if args.format == "json":
        print(json.dumps(report.as_json(rooms, cloud.observed_at, is_whole=is_whole), indent=2))
    elif args.format == "html":
        print(report.as_page(rooms, cloud.observed_at, is_whole=is_whole))
    elif args.format == "prometheus":
        print(report.as_metrics(rooms, cloud.observed_at, is_whole=is_whole), end="")
    else:
        report.as_text(terminal.console(), rooms, is_whole=is_whole)
    return fleet_status(failures, observer.unchecked)


def _withdraw(args: argparse.Namespace, observer: FleetObserver) -> int:
    if args.publish or args.format != "text":
        raise BadInput("--withdraw only removes what --publish has written. Give it alone.")
    written, failures = availability.publish(observer, observer.compute.flavors(), {})
    print(f"Removed {availability.SPEC} from {count(written, 'flavor')}.")
    return fleet_status(failures)
