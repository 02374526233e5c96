"""A deadline for calls that have none of their own."""

import concurrent.futures
import threading
from collections.abc import Callable
from typing import TypeVar

import tenacity

from nova_mig.errors import Unavailable

T = TypeVar("T")
_POLL_SECONDS = 0.05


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


def comes_true(condition: Callable[[], object], seconds: float) -> bool:
    """Asks again and again, for so long."""
    polling = tenacity.Retrying(
        retry=tenacity.retry_if_not_result(bool),
        wait=tenacity.wait_fixed(_POLL_SECONDS),
        stop=tenacity.stop_after_delay(seconds),
        retry_error_callback=lambda attempt: False,
    )
    return bool(polling(condition))
