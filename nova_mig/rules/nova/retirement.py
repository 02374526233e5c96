"""Safety rule 4: when Nova has surely forgotten a retired provider."""

from dataclasses import replace

from nova_mig.model.nova import DEFAULT_REFRESH, NovaCompute
from nova_mig.model.placement import Retired

_ROUNDING = 1  # A retired provider's name holds whole seconds.


def cache_seconds(nova: NovaCompute) -> int | None:
    """The longest that nova-compute may cache a provider. None is for ever."""
    values = [nova.config.refresh]
    if nova.started_at is not None:
        values.append(nova.started_with.refresh if nova.started_with else DEFAULT_REFRESH)
    return max(values) if all(values) else None


def restarted_since(nova: NovaCompute, retired: Retired) -> bool:
    return nova.started_at is not None and nova.started_at > retired.retired_at + _ROUNDING


def deletable_at(nova: NovaCompute, retired: Retired) -> float | None:
    """None if waiting does not help."""
    if retired.consumers:
        return None
    if due := forgotten_at(nova, retired.retired_at):
        return due
    return retired.retired_at if restarted_since(nova, retired) else None


def forgotten_at(nova: NovaCompute, retired_at: float) -> float | None:
    """Without a restart. None is never."""
    seconds = cache_seconds(nova)
    return seconds and max(retired_at, nova.clock_advanced_at or 0) + _ROUNDING + 2 * seconds


def names_too_early_a_time(nova: NovaCompute, retired: Retired) -> bool:
    """The host's clock or its nova.conf has changed since, and clean goes by the name."""
    due = deletable_at(nova, replace(retired, consumers=()))
    return retired.kept_until is not None and (due is None or due > retired.kept_until)
