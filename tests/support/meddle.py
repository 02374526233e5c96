"""Lets someone else act on the real host at a chosen moment of a run."""

import contextlib
from unittest import mock

from nova_mig.host.site import LiveHost
from nova_mig.systems.openstack.placement_api import PlacementApi
from tests.support import cli


def once(action):
    pending = [action]
    return lambda: pending.pop()() if pending else None


@contextlib.contextmanager
def before_step(matches, action):
    """Acts once, after the last look before the first step that matches."""
    fire, real = once(action), LiveHost.take

    def take(self, host, step, stop):
        if matches(step):
            fire()
        real(self, host, step, stop)

    with mock.patch.object(LiveHost, "take", take):
        yield


def apply_with_step(name, action):
    with before_step(lambda step: step.action.value == name, action):
        return cli.nova_mig("apply", "--format", "json")


def apply_with_request(method, key, action, lands_first=False):
    """Acts just before the first such request whose body has that key, or just after it."""
    fire, real = once(action), PlacementApi.request

    def request(self, verb, path, body=None):
        matches = verb == method and key in (body or ())
        if matches and not lands_first:
            fire()
        answer = real(self, verb, path, body)
        if matches:
            fire()
        return answer

    with mock.patch.object(PlacementApi, "request", request):
        return cli.nova_mig("apply", "--format", "json")
