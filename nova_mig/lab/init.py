"""PID 1 of the lab: brings the host up, runs the command, and takes everything down with it."""

import os
import signal
import sys

from nova_mig.errors import Error
from nova_mig.lab import boot, calls, install, paths, sandbox, services, warm
from nova_mig.lab.scenario import Scenario
from nova_mig.lab.stack import hosts, programs
from nova_mig.systems.formats import codec

_BOOTS = {"alone": boot.alone, "first": boot.first_of_a_cloud, "further": boot.further_in_a_cloud}


def _reap_until(child: int) -> int:
    """Orphans come to PID 1, and libvirtd waits for a QEMU that it probed to be gone."""
    while True:
        pid, status = os.wait()
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


def _run(command: tuple[str, ...]) -> int:
    if command == calls.COMMAND and warm.has("calls"):
        if not (child := os.fork()):
            os._exit(warm.run("calls", command[1:]))
        return _reap_until(child)
    restored = (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ)
    try:
        return _reap_until(os.posix_spawnp(command[0], command, os.environ, setsigdef=restored))
    except OSError as error:
        print(f"nova-mig-lab: cannot run {command[0]}: {error.strerror}.", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126


def main(role: str, descriptor: str, *command: str) -> int:
    # The default action spares PID 1 and ends its children, without a traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    services.set_up_logging()
    with open(int(descriptor), "rb") as stream:
        document = stream.read()
    scenario = codec.decode(document, Scenario)
    try:
        if role == "cloud":
            return hosts.run_all(scenario, command)
        install.environment()
        if scenario.cloud:
            programs.put_on_path()
        sandbox.isolate(scenario.host, in_a_cloud=scenario.cloud)
        paths.SCENARIO.write_bytes(document)
        if not (booting := os.fork()):
            _BOOTS[role](scenario)
            return 0
    except Error as error:
        print(f"nova-mig-lab: {error}", file=sys.stderr)
        return error.status
    if scenario.libvirt == "6.0":
        os.environ["LD_PRELOAD"] = str(paths.OLD_LIBVIRT)
    return _reap_until(booting) or _run(command)


if __name__ == "__main__":
    status = main(*sys.argv[1:])
    sys.stderr.flush()
    os._exit(status)  # Each lab would wait for an orderly exit.
