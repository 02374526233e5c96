"""nova-mig, killed at a step of a fleet's plan: as its request is answered, or as it waits."""

import os
import signal
import sys

from nova_mig.cmd.main import main
from nova_mig.fleet.site import FleetSite
from nova_mig.model.fleet_plan import AwaitOffer

if __name__ == "__main__":
    left, real = int(sys.argv[1]), FleetSite.action

    def action(site, step, **more):
        global left
        made, name = (
            real(site, step, **more),
            "progress" if isinstance(step, AwaitOffer) else "take",
        )
        call, left = getattr(made, name), left - 1
        if not left:
            setattr(made, name, lambda: (call(), os.kill(os.getpid(), signal.SIGKILL)))
        return made

    FleetSite.action = action
    sys.exit(main(sys.argv[2:]))
