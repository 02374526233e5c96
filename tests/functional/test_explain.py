"""explain against real Placement, on generated trees and flavors."""

import random
import subprocess

from nova_mig.errors import BadInput
from nova_mig.fleet.observe import FleetObserver
from nova_mig.lab import cloud, paths
from nova_mig.rules.fleet.audit import explain, specs
from nova_mig.systems.openstack import cloud_api
from tests.support import depth
from tests.support import scenarios as s
from tests.support.clouds import flavor
from tests.support.lab import LabTest

CLASSES, TRAITS = ["VGPU", s.CLASS_1G, s.CLASS_3G], ["CUSTOM_GOLD", "CUSTOM_BLUE"]
# Nova's own code turns each flavor into its query, so that ours is tested too.
NOVAS_QUERIES = """
import ast, sys
import nova.conf
from nova import objects
from nova.scheduler import utils
objects.register_all()
nova.conf.CONF([], default_config_files=[])
for ram, specs in ast.literal_eval(sys.stdin.read()):
    sizes = dict(vcpus=2, memory_mb=ram, root_gb=0, ephemeral_gb=0, swap=0)
    request = objects.RequestSpec(flavor=objects.Flavor(extra_specs=dict(specs), **sizes))
    print(utils.resources_from_request_spec(None, request, None).to_querystring())
"""


def random_host(rng, number):
    providers = []
    for vf in s.ALL[: rng.randint(1, 3)]:
        total, traits = rng.choice([1, 1, 4]), rng.sample(TRAITS, rng.randint(0, 2))
        fields = {"total": total, "reserved": rng.choice([0, 0, 0, total]), "traits": traits}
        providers.append({"class": rng.choice(CLASSES), "vfs": [vf], **fields})
    return {"host": f"h{number}.test", "providers": providers}


def random_flavor(rng):
    found = {}
    for suffix in rng.sample(["", "1", "2", "_gpu"], rng.choice([1, 1, 2, 2, 3])):
        found[f"resources{suffix}:{rng.choice(CLASSES)}"] = rng.choice([1, 1, 1, 2])
        for trait in rng.sample([*TRAITS, "CUSTOM_UNKNOWN"], rng.choice([0, 0, 1])):
            found[f"trait{rng.choice([suffix, suffix, ''])}:{trait}"] = rng.choice(
                ["required", "forbidden"]
            )
    if policy := rng.choice([None, "none", "isolate", "isolate"]):
        found["group_policy"] = policy
    return flavor(ram=rng.choice([64] * 9 + [1 << 21]), **found)


def compare(flavors):
    """For each flavor: whether Placement has a candidate, and explain's last stage."""
    plain = repr([(each.ram, each.specs) for each in flavors])
    command = [paths.SERVICE_PYTHON, "-W", "ignore", "-c", NOVAS_QUERIES]
    queries = subprocess.check_output(command, input=plain, text=True).split()
    observer = FleetObserver(cloud_api.CloudApi(cloud_api.connect("lab", 60)), print)
    trees, answers = observer.all_trees(), []
    for each, query in zip(flavors, queries, strict=True):
        try:
            real = bool(
                cloud.placement("GET", f"/allocation_candidates?{query}")["allocation_requests"]
            )
        except BadInput:
            real = False
        candidates = observer.placement.candidates(specs.query(each, None, specs.on_the_root(each)))
        answers.append((real, list(explain.stages(trees, each, {}, None, candidates))[-1]))
    return answers


@depth.one_test_for_each(depth.sample([f"seed_{n}" for n in range(8)], 1))
class Explain(LabTest):
    def check_none_fit_exactly_when_placement_has_no_candidate(self, seed):
        rng = random.Random(seed)
        self.start(s.host("", {}, [], others=[random_host(rng, n) for n in range(3)]))
        flavors = [random_flavor(rng) for _ in range(150)]
        answers = self.lab.call(compare, flavors)
        for each, (real, stage) in zip(flavors, answers, strict=True):
            self.assertEqual(real, stage.fits > 0, (each, stage))
        self.assertEqual({True, False}, {real for real, _ in answers})
