"""A deadline for calls that have none of their own."""

import concurrent.futures
import threading
from collections.abc import Callable
from typing import TypeVar

from nova_mig.errors import Unavailable

T = TypeVar("T")


def within(seconds: float, call: Callable[[], T], complaint: str) -> T:
    """The call is abandoned, not stopped. An executor's thread would also hold up our exit."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    if not concurrent.futures.wait([future], seconds).done:
        raise Unavailable(complaint)
    return future.result()
