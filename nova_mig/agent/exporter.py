"""Where the metrics go. Trouble here is logged once, and never stops a repair."""

import logging
from pathlib import Path
from typing import Any

import prometheus_client

from nova_mig.agent.metrics import Metrics
from nova_mig.conf.options import Options
from nova_mig.systems.formats import files

LOG = logging.getLogger(__name__)


class Exporter:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._server: Any = None
        self._bound: tuple[str, int] | None = None
        self._troubles: set[str] = set()

    def update(self, options: Options) -> None:
        troubles = set()
        try:
            self._serve(options.metrics_address, options.metrics_port)
        except OSError as error:
            where = f"{options.metrics_address} port {options.metrics_port}"
            troubles.add(f"Cannot serve metrics on {where}: {error.strerror}. Set metrics_port.")
        try:
            if path := options.metrics_textfile:
                text = prometheus_client.generate_latest(self._metrics.registry)
                files.replace(Path(path), text, 0o644)
        except OSError as error:
            troubles.add(f"{path}: {error.strerror}. Check metrics_textfile and ReadWritePaths.")
        for trouble in troubles - self._troubles:
            LOG.error("%s", trouble)
        self._troubles = troubles

    def _serve(self, address: str, port: int) -> None:
        if self._bound == (address, port):
            return
        if self._server:
            self._server.shutdown()
            self._server.server_close()
        self._server = self._bound = None
        if port:
            self._server, _ = prometheus_client.start_http_server(
                port, address, self._metrics.served
            )
        self._bound = (address, port)
