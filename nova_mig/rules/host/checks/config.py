"""Findings about whether nova.conf can be trusted."""

from collections.abc import Collection, Iterator

from nova_mig.model.finding import Finding, Severity
from nova_mig.model.nova import Mistake, NovaCompute, Source
from nova_mig.rules.host.join.planned_host import PlannedHost
from nova_mig.rules.nova import mapping, trust
from nova_mig.rules.nova.trust import Doubt
from nova_mig.rules.words import count


def sources(nova: NovaCompute, kind: str | None, key: str) -> list[Source]:
    """Where a type's option, or with no type one of [devices], is set. The last one counts."""
    old = f"vgpu_{kind}" if key == "device_addresses" else ""
    sections = ("devices",) if kind is None else (f"mdev_{kind}".lower(), old.lower())
    found = [
        source
        for source in nova.config.sources
        if source.section.lower() in sections and not source.swallowed
        if source.key.replace("_vgpu_", "_mdev_") == key
    ]
    order = list(dict.fromkeys(source.file for source in found))
    # Within one file the new name wins, wherever it stands.
    return sorted(
        found, key=lambda s: (order.index(s.file), "vgpu" not in f"{s.section}{s.key}".lower())
    )


def place(nova: NovaCompute, kind: str | None, key: str) -> str:
    found = sources(nova, kind, key)
    return found[-1].where if found else nova.files[0] if nova.files else "nova.conf"


def corrected(
    nova: NovaCompute, kind: str | None, key: str, without: Collection[str] = ()
) -> str | None:
    """The line as it was meant, if that can be told."""
    found = sources(nova, kind, key)
    items = (found[-1].meant or "").split(",") if found else []
    kept = ",".join(item for item in items if item not in without)
    return f"Write: {found[-1].key} = {kept}" if kept else None


def check(case: PlannedHost) -> Iterator[Finding]:
    nova = case.view.host.nova
    detected, configured = nova.detected_release, nova.configured_release
    if detected and configured and detected != configured:
        yield Finding(
            "release-mismatch",
            Severity.WARNING,
            "nova-compute",
            f"Nova {detected} is installed, but nova_release says {configured}. nova-mig reads "
            f"nova.conf as Nova {detected} does.",
            f"Remove nova_release, or set it to {detected}.",
        )
    if case.trust.doubt:
        yield from _DOUBTS[case.trust.doubt](case, place(nova, None, "enabled_mdev_types"))


def _invalid(case: PlannedHost, where: str) -> Iterator[Finding]:
    nova = case.view.host.nova
    mistakes = [
        *nova.config.mistakes,
        *(
            _rejected(nova, found)
            for found in mapping.readings(nova.config, nova.release)[-1:]
            if isinstance(found, mapping.Rejection)
        ),
    ]
    for mistake in mistakes:
        yield Finding(
            "config-invalid",
            Severity.ERROR,
            mistake.where,
            f"{mistake.cause}, so nova-compute would refuse to start. nova-mig derives nothing "
            "from this file.",
            mistake.fix,
        )


def _rejected(nova: NovaCompute, found: mapping.Rejection) -> Mistake:
    kinds = [group.type for group in nova.config.groups]
    if kinds.count(found.type) > 1 and found.key == "device_addresses":
        key = "enabled_mdev_types"
        fix = corrected(nova, None, key) or "List it once."
        return Mistake(place(nova, None, key), f"{found.type} is enabled twice", fix)
    earlier = nova.config.groups[: kinds.index(found.type)]
    taken = {address for group in earlier for address in group.addresses}
    fix = corrected(nova, found.type, found.key, taken) or found.fix
    return Mistake(
        place(nova, found.type, found.key), f"In [mdev_{found.type}], {found.cause}", fix
    )


def _release(case: PlannedHost, where: str) -> Iterator[Finding]:
    yield Finding(
        "release-unknown",
        Severity.ERROR,
        where,
        "Nova's release cannot be detected, and releases differ on which type and class this "
        "file gives each VF. nova-mig changes nothing.",
        "Set nova_release in nova-mig.conf, or pass --nova-release, to the major version that "
        "nova-manage --version prints.",
    )


def _empty(case: PlannedHost, where: str) -> Iterator[Finding]:
    if tree := case.view.host.tree:
        yield Finding(
            "config-empty",
            Severity.ERROR,
            where,
            f"No mdev type is enabled, but Placement has {count(len(tree.providers), 'provider')} "
            "for this host's VFs. A server sent there gets no GPU.",
            "Restore enabled_mdev_types in [devices]. To take the GPUs out of service for good, "
            "run nova-mig apply --force.",
        )


def _restart(case: PlannedHost, where: str) -> Iterator[Finding]:
    cause = (
        "The mapping has changed since nova-compute started."
        if case.view.host.nova.started_with
        else "The files, or the clock, have changed since nova-compute started, and Placement does "
        "not confirm that it runs with the mapping in them."
    )
    yield Finding(
        "restart-pending",
        Severity.WARNING,
        where,
        f"{cause} The other findings follow the files, and nova-mig acts on none that depends "
        "on the mapping.",
        "Restart nova-compute, or undo the edit.",
    )


def _returned(case: PlannedHost, where: str) -> Iterator[Finding]:
    for retired in trust.returned(case.view.host, case.view.mapping):
        yield Finding(
            "provider-returned",
            Severity.ERROR,
            retired.vf,
            f"Nova offers {retired.vf} again after its provider was retired, so it runs with "
            "another mapping than the one that was read. nova-mig changes nothing.",
            "Check that nova-mig reads nova-compute's own files and release, then restart "
            "nova-compute.",
            vfs=(retired.vf,),
        )


_DOUBTS = {
    Doubt.INVALID: _invalid,
    Doubt.RELEASE: _release,
    Doubt.EMPTY: _empty,
    Doubt.RESTART: _restart,
    Doubt.RETURNED: _returned,
}
