"""The far end of nvml.c: runs each NVML call against the GPU model."""

import contextlib
import ctypes
import inspect
import socketserver
import struct

import pynvml

from nova_mig.lab import nvml_calls, nvml_readings, paths  # noqa: F401  # It adds to ALL.
from nova_mig.lab.driver import Driver
from nova_mig.lab.gpu import Card, InUse, NoRoom

_CALL = struct.Struct("=96s5Q")
_ORDER = struct.Struct("=3Q")
_RETURN, _READ, _WRITE, _READ_STRING, _WAIT = range(5)
ARITY = {name: len(inspect.signature(call).parameters) - 1 for name, call in nvml_calls.ALL.items()}


class _Client(socketserver.StreamRequestHandler):
    """One thread of one process that has loaded the library."""

    server: "Server"

    def read(self, pointer: int) -> int:
        self.wfile.write(_ORDER.pack(_READ, pointer, 4))
        return int(struct.unpack("=I", self.rfile.read(4))[0])

    def read_string(self, pointer: int) -> str:
        self.wfile.write(_ORDER.pack(_READ_STRING, pointer, 0))
        return b"".join(iter(lambda: self.rfile.read(1).strip(b"\0"), b"")).decode()

    def write(self, pointer: int, value: int | str | bytes | ctypes.Structure) -> None:
        if isinstance(value, int):
            value = struct.pack("=I", value)
        data = value.encode() + b"\0" if isinstance(value, str) else bytes(value)
        if data:
            self._pending += _ORDER.pack(_WRITE, pointer, len(data)) + data

    def hang(self, card: Card) -> None:
        path = f"/sys/bus/pci/devices/{card.address}/lab_wait".encode()
        self.wfile.write(_ORDER.pack(_WAIT, 0, len(path)) + path)
        # The client's read of that file needs the lock, before it can tell us that it is back.
        self.server.driver.lock.release()
        try:
            self.rfile.read(1)
        finally:
            self.server.driver.lock.acquire()
        self.server.driver.enter(card)

    def handle(self) -> None:
        caller = nvml_calls.Caller(self.server.driver, self)
        try:
            with contextlib.suppress(ConnectionError):  # It was killed while it hung.
                self._serve(caller)
        finally:
            self.server.driver.clients.pop(caller, None)

    def _serve(self, caller: nvml_calls.Caller) -> None:
        while len(message := self.rfile.read(_CALL.size)) == _CALL.size:
            padded, *args = _CALL.unpack(message)
            name, self._pending = padded.rstrip(b"\0").decode(), b""
            try:
                with self.server.driver.lock:
                    nvml_calls.ALL[name](caller, *args[: ARITY[name]])
                status = pynvml.NVML_SUCCESS
            except pynvml.NVMLError as error:
                status = error.value
            except InUse:
                status = pynvml.NVML_ERROR_IN_USE
            except NoRoom:
                status = pynvml.NVML_ERROR_INSUFFICIENT_RESOURCES
            self.wfile.write(self._pending + _ORDER.pack(_RETURN, status, 0))


class Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        super().__init__(str(paths.NVML_SOCKET), _Client)
