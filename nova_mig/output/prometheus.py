"""Metrics as a file for the node exporter's textfile collector."""

from collections.abc import Iterable, Sequence

from prometheus_client import CollectorRegistry, Gauge, generate_latest


class Textfile:
    def __init__(self, prefix: str) -> None:
        self._prefix, self._registry = prefix, CollectorRegistry()

    def figure(self, name: str, text: str, value: float) -> None:
        Gauge(self._prefix + name, text, registry=self._registry).set(value)

    def figures(
        self,
        name: str,
        text: str,
        labels: Sequence[str],
        rows: Iterable[tuple[Sequence[str], float | None]],
    ) -> None:
        """One that is not known has no sample."""
        gauge = Gauge(self._prefix + name, text, labels, registry=self._registry)
        for values, figure in rows:
            if figure is not None:
                gauge.labels(*values).set(figure)

    def __str__(self) -> str:
        return generate_latest(self._registry).decode()
