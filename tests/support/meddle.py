"""Lets someone else act on the real host at a chosen moment of a run."""

import contextlib
import logging
import time
from unittest import mock

from nova_mig.systems.openstack.placement_api import PlacementApi
from tests.support import cli


def once(action):
    pending = [action]
    return lambda: pending.pop()() if pending else None


@contextlib.contextmanager
def on_log(words, action):
    """Also collects each message with its time."""
    fire, seen = once(action), []

    def watch(record):
        seen.append((time.monotonic(), record.getMessage()))
        if words in record.getMessage():
            fire()
        return True

    loggers = [logging.getLogger(f"nova_mig.host.{name}") for name in ("apply", "builds")]
    for logger in loggers:
        logger.addFilter(watch)
    try:
        yield seen
    finally:
        for logger in loggers:
            logger.removeFilter(watch)


def apply_with(words, action):
    with on_log(words, action):
        return cli.nova_mig("apply", "--format", "json")


def apply_with_request(method, key, action):
    """Acts just before the first such request whose body has that key."""
    fire, real = once(action), PlacementApi.request

    def request(self, verb, path, body=None):
        if verb == method and key in (body or ()):
            fire()
        return real(self, verb, path, body)

    with mock.patch.object(PlacementApi, "request", request):
        return cli.nova_mig("apply", "--format", "json")


def timeline():
    with on_log("", lambda: None) as seen:
        cli.nova_mig("apply")
    return seen
