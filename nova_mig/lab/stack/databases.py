"""A cloud's databases. Migrating them is half of a start, so the result is kept."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nova_mig.lab import cache, keystone, mysql, paths
from nova_mig.lab.stack import control

_FOLDERS = (mysql.DATA, keystone.DATA)


def start() -> None:
    kept = cache.place(
        "databases",
        mysql.version(),
        cache.release_of(paths.SERVICE_PYTHON, "keystone"),
        control.releases(),
    )
    if not cache.fill(kept, lambda: _migrate(kept)):
        for folder in _FOLDERS:
            shutil.copytree(kept / folder.name, folder)
    mysql.start()


def _migrate(kept: Path) -> None:
    server = mysql.start()
    with ThreadPoolExecutor() as pool:
        identity = pool.submit(keystone.migrate)
        control.migrate()
        identity.result()
    server.stop()
    for folder in _FOLDERS:
        shutil.copytree(folder, kept / folder.name)
