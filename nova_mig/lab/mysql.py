"""MySQL or MariaDB under Placement and Nova. SQLite hides the races between its requests."""

import contextlib
import subprocess
from typing import Any

from nova_mig.lab import paths, sandbox
from nova_mig.lab.services import Service

DATA = paths.ROOT / "mysql"


def connect(**more: object) -> Any:
    import pymysql

    paths.require_lab()
    options: dict[str, Any] = {"unix_socket": str(paths.MYSQL_SOCKET), "user": "root", **more}
    return pymysql.connect(**options)


def _answers() -> bool:
    import pymysql

    with contextlib.suppress(pymysql.OperationalError):
        connect().close()
        return True
    return False


def version() -> str:
    command = [sandbox.mysql_server(), "--version"]
    return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)


def start() -> Service:
    """On the data that is there, or else with an empty database for Placement."""
    new = not DATA.exists()
    DATA.mkdir(exist_ok=True)
    command = (
        sandbox.mysql_server(),
        "--no-defaults",
        "--user=root",
        f"--datadir={DATA}",
        f"--tmpdir={paths.ROOT}",
        "--loose-innodb-log-file-size=8M",
    )
    if new and "MariaDB" not in version():
        sandbox.call(*command, "--initialize-insecure")
    private = ("--skip-networking", "--skip-grant-tables", f"--socket={paths.MYSQL_SOCKET}")
    service = Service("mysql", (*command, *private, "--loose-mysqlx=0"), _answers)
    service.start()
    service.wait()
    if new:
        create("placement")
    return service


def create(database: str) -> None:
    with contextlib.closing(connect()) as connection:
        connection.query(f"CREATE DATABASE {database} CHARACTER SET utf8")


def url(database: str) -> str:
    return (
        f"mysql+pymysql://root@localhost/{database}?unix_socket={paths.MYSQL_SOCKET}&charset=utf8"
    )


def rows(database: str, query: str, *values: object) -> list[tuple[Any, ...]]:
    with contextlib.closing(connect(database=database)) as connection:
        cursor = connection.cursor()
        cursor.execute(query, values)
        return list(cursor.fetchall())
