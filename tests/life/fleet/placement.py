"""Placement in memory, with the requests that only the admin's commands make."""

from urllib.parse import parse_qsl

from tests.life import placement


def _amounts(text):
    return {name: int(n) for name, n in (part.split(":") for part in text.split(",") if part)}


def _gives(provider, amounts):
    return all(provider.free.get(name, 0) >= number for name, number in amounts.items())


def _has(traits, required):
    names = filter(None, required.split(","))
    return all(n[1:] not in traits if n.startswith("!") else n in traits for n in names)


class Placement(placement.Placement):
    defined = frozenset(["CUSTOM_NOVA_MIG_HELD"])  # The flavors here forbid it.

    def held_by(self, consumer):
        holding = (p for p in self.providers.values() if consumer in p.allocations)
        return {provider.uuid: provider.allocations[consumer] for provider in holding}

    def hand_over(self, consumer, successor):
        for key, name in self.held_by(consumer).items():
            del self.providers[key].allocations[consumer]
            self.providers[key].allocate(successor, name)
            self.providers[key].besides[successor] = self.providers[key].besides.pop(consumer, {})

    def answer(self, method, url, body):
        path, _, query = url.partition("?")
        query = dict(parse_qsl(query))
        if path.startswith("/allocations/"):
            consumer = path.rpartition("/")[2]
            held = {key: self.providers[key].amounts(consumer) for key in self.held_by(consumer)}
            return {"allocations": {key: {"resources": own} for key, own in held.items()}}
        if path == "/resource_classes":
            names = {name for provider in self.providers.values() for name in provider.inventories}
            return {"resource_classes": [{"name": name} for name in names]}
        if path == "/usages":
            return {"usages": dict(self.usages(query["project_id"]))}
        if path == "/allocation_candidates" and "limit" in query:
            roots = [
                p for p in self._matching(query, "") if not p.parent and self._serves(p, query)
            ]
            summaries = {root.uuid: {"root_provider_uuid": root.uuid} for root in roots}
            return {"allocation_requests": [{}] * len(roots), "provider_summaries": summaries}
        return super().answer(method, url, body)

    def _matching(self, query, resources=None):
        wanted = _amounts(query.get("resources", "") if resources is None else resources)
        return [provider for provider in super()._matching(query) if _gives(provider, wanted)]

    def _serves(self, root, query):
        """For flavors with one slice, in whichever request group."""
        children = [p for p in self.providers.values() if p.parent == root.uuid]
        plain = _amounts(query["resources"])
        own = {name: n for name, n in plain.items() if name in root.inventories}
        rest = {name: n for name, n in plain.items() if name not in own}
        traits = query.get("required", "")
        if rest:
            able = (p for p in children if _gives(p, rest))
            return _gives(root, own) and any(_has(root.traits | p.traits, traits) for p in able)
        groups = [key.removeprefix("resources") for key in query if key.startswith("resources")]
        served = (
            any(
                _gives(p, _amounts(query[f"resources{suffix}"]))
                and _has(p.traits, query.get(f"required{suffix}", ""))
                for p in children
            )
            for suffix in filter(None, groups)
        )
        return _gives(root, own) and _has(root.traits, traits) and all(served)
