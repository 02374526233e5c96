"""The hosts' own snapshots, which add real capacity and every host finding to a fleet audit."""

from pathlib import Path

from nova_mig.errors import BadInput
from nova_mig.host import snapshot
from nova_mig.model.cloud import Cloud
from nova_mig.model.host import Host, Unchecked
from nova_mig.rules.fleet.audit import cards
from nova_mig.rules.host.assessment import Assessment, assess


def files_in(folder: str) -> list[Path]:
    try:
        return sorted(p for p in Path(folder).iterdir() if p.suffix.lower() == ".json")
    except OSError as error:
        raise BadInput(f"{folder}: {error.strerror}. Name a folder of snapshots.") from None


def load(
    paths: list[Path], cloud: Cloud, hours: float
) -> tuple[dict[str, Assessment], list[Unchecked]]:
    """A host is matched by its root provider, or else by name. Its newest snapshot counts."""
    newest: dict[str, Host] = {}
    unread, names = [], {node.uuid: node.name for node in cloud.nodes}
    for path in paths:
        try:
            host = snapshot.load(str(path))
        except BadInput as error:
            unread.append(Unchecked(path.name, str(error)))
            continue
        name = names.get(host.tree.root_uuid, host.name) if host.tree else host.name
        if name not in newest or newest[name].observed_at < host.observed_at:
            newest[name] = host
    found = {}
    for node in cloud.nodes:
        seen = newest.get(node.name)
        age = (cloud.observed_at - seen.observed_at) / 3600 if seen else None
        if seen and age is not None and age <= hours:
            found[node.name] = assess(seen)
        elif (seen or any(cards.of(node))) and not node.card_providers:
            cause = f"its snapshot is {age:.0f} hours old" if age else "it has no snapshot"
            unread.append(Unchecked(node.name, f"{cause}. Run nova-mig snapshot there."))
    return found, unread
