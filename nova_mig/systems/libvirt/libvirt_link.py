"""One connection to libvirtd, on which no call, and no close, can hold up the caller for good."""

import contextlib
import re
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from nova_mig.errors import Unavailable
from nova_mig.systems.libvirt import daemons
from nova_mig.systems.linux import deadline

T = TypeVar("T")
PATHS = {"socket", "authfile", "pkipath"}  # The parameters of a URI that name a file.


def module() -> Any:
    try:
        import libvirt
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "libvirt":
            raise Unavailable(
                "libvirt-python is not installed. Install nova-mig with its host extra."
            ) from None
        raise Unavailable(
            f"libvirt-python does not load: {error}. Install libvirt's library, and build the "
            "wheels on a machine with this host's distribution and libvirt."
        ) from None
    libvirt.registerErrorHandler(lambda context, error: None, None)  # Or it prints each one.
    return libvirt


def shown(uri: str) -> str:
    """Without the parts that could hold a secret."""
    return re.sub(r"(?s)(?<=//).*@|[?\s].*", "", uri)


def _without_secrets(message: str, uri: str) -> str:
    """libvirt quotes a URI that it cannot parse, or a part of it, which may be any part."""
    message = message.replace(uri, shown(uri))
    user = re.search(r"(?s)(?<=//).*(?=@)", uri)
    values = (
        value for name, value in re.findall(r"[?&\s]([^=&]*)=([^&]+)", uri) if name not in PATHS
    )
    for secret in filter(None, [*(user[0].split(":")[1:] if user else ()), *values]):
        message = message.replace(secret, "...") if len(secret) > 1 else message
    return message


def _keep(connection: Any, dropped: threading.Event, undo: list[Callable[[], object]]) -> None:
    """Closing waits for libvirtd, so it must not be left to the garbage collector."""
    dropped.wait()
    for call in (*undo, connection.close):
        with contextlib.suppress(module().libvirtError):
            call()


class Link:
    def __init__(self, uri: str, seconds: float) -> None:
        self._uri, self._seconds = uri, seconds
        self._idle, self._closed = threading.Lock(), False
        self._release: Callable[[], object] = lambda: None
        self.connection: Any = None
        self.version = self.daemon_version = 0
        self.before_close: list[Callable[[], object]] = []  # For the present connection.

    def close(self) -> None:
        """libvirt crashes if a connection is closed under a call, so a stuck one does it later."""
        self._closed = True
        if self._idle.acquire(blocking=False):
            self._drop()
            self._idle.release()

    def _drop(self) -> None:
        self.connection = None
        self._release()

    def _connect(self) -> None:
        libvirt, dropped = module(), threading.Event()
        # libvirt takes SASL's secret from its auth.conf, but only if we say that we could be asked.
        wanted = [libvirt.VIR_CRED_AUTHNAME, libvirt.VIR_CRED_PASSPHRASE]
        connection = libvirt.openAuth(self._uri, [wanted, lambda asked, data: -1, None], 0)
        undo: list[Callable[[], object]] = []
        self.before_close = undo
        threading.Thread(target=_keep, args=(connection, dropped, undo), daemon=True).start()
        self._release = weakref.finalize(self, dropped.set)
        # Our bindings may be older than the daemon.
        self.daemon_version = connection.getLibVersion()
        self.version = min(self.daemon_version, libvirt.getVersion())
        self.connection = connection

    def call(self, call: Callable[[], T]) -> T:
        libvirt = module()
        where = f"libvirt at {shown(self._uri)}"
        late = f"{where} gave no answer within {self._seconds:g} s"

        def connected() -> T:
            try:
                if self.connection is None or not self.connection.isAlive():
                    self._drop()
                    self._connect()
                return call()
            except libvirt.libvirtError as error:
                cause = str(error)  # Its traceback holds domains, which hold the connection.
                self._drop()
            finally:
                self._idle.release()
                if self._closed:
                    self.close()
            raise Unavailable(f"{where}: {_without_secrets(cause, self._uri)}")

        try:
            # While one call is stuck no other starts, so threads do not pile up.
            if not self._idle.acquire(timeout=self._seconds):
                raise Unavailable(late)
            return deadline.within(self._seconds, connected, late)
        except Unavailable as error:
            raise Unavailable(f"{error}. Check {daemons.to_check()}.") from None
