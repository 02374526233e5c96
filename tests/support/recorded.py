"""What audit, plan and status say of seeded hosts. Run this module to record them anew.

A line has the seed, a digest of the three JSON reports, and their gist, for a readable diff.
"""

import hashlib
import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from nova_mig.model.host import Unchecked
from nova_mig.output import document
from nova_mig.rules.host.assessment import assess
from tests.support import hosts
from tests.support import scenarios as s
from tests.support.world import NOW, read_config

PATH = Path(__file__).parents[1] / "data/recorded.txt"
SEEDS = range(400)


def _host(seed):
    """Of every eight, one awaits a restart, one lacks Placement and one libvirt."""
    world, mishap = hosts.of_any_kind(seed), seed // len(hosts.KINDS) % 8
    if mishap == 0:
        world.started_at, world.started_with = NOW, read_config(s.conf({s.TYPE_7G: [s.VF0]}))
    host = world.observe()
    if mishap == 1:
        return replace(host, tree=None, unchecked=(Unchecked("Placement", "it is down."),))
    if mishap == 2:
        return replace(host, domains=None, unchecked=(Unchecked("libvirt", "it is down."),))
    return host


def reports(seed):
    result = assess(_host(seed))
    whole = {**document.status(result), "steps": document.plan(result)["steps"]}
    return re.sub(r"/[^\s\"]*\.conf", "nova.conf", json.dumps(whole, indent=1))


def line(seed):
    text = reports(seed)
    whole = json.loads(text)
    words = Counter(f["code"] for f in whole["findings"] if f["severity"] != "info")
    words.update(step["action"] for step in whole["steps"])
    gist = " ".join(f"{word}:{number}" for word, number in sorted(words.items()))
    return f"{seed} {hashlib.sha256(text.encode()).hexdigest()[:12]} {gist}".strip()


if __name__ == "__main__":
    PATH.write_text("".join(f"{line(seed)}\n" for seed in SEEDS))
