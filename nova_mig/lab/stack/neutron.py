"""Stands in for Neutron. Every list is empty, which is all that a server without a NIC needs."""

import json
from collections.abc import Callable
from typing import Any


def application(environ: dict[str, Any], start_response: Callable[..., object]) -> list[bytes]:
    collection = environ["PATH_INFO"].rpartition("/")[2].replace("-", "_")
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps({collection: []}).encode()]
