"""Requests to one OpenStack service, whoever's credentials they bear, and how they fail."""

import contextlib
import email.utils
import json
import logging
import re
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
import tenacity

from nova_mig.errors import Unavailable
from nova_mig.model.placement import MICROVERSION

LOG = logging.getLogger(__name__)
T = TypeVar("T")
_NAMES = {"placement": "Placement", "compute": "Nova", "identity": "Keystone"}
# From 2.69 Nova says that a cell is down, from 2.71 a server's group, and from 2.84 why it failed.
_VERSIONS = {"placement": MICROVERSION, "compute": "2.84"}
_LONGEST_PAUSE = 10


class Declined(Unavailable):
    """The service has answered, and has not done it. After any other failure it may have."""

    detail = ""  # Its own words.


class NotFound(Declined):
    """The service answers 404."""


class Rejected(Declined):
    """The service answers 400."""


class Conflict(Declined):
    """The service answers 409."""


@dataclass(frozen=True)
class Advice:
    """What to do about each kind of failure. That depends on where the credentials come from."""

    credentials: str
    role: str
    endpoint: str
    tls: str

    def on(self, what: str, error: Exception) -> str:
        if _is_about_tls(error):
            return f"{what}, since TLS fails: {short_cause(error)}. {self.tls}"
        return f"{what}: {short_cause(error)}. {self.endpoint}"


class Service:
    """connect returns a keystoneauth Adapter. It is called for the first request."""

    def __init__(
        self, kind: str, connect: Callable[[], Any], advice: Advice, attempts: int = 1
    ) -> None:
        self._kind, self._name, self._version = kind, _NAMES[kind], _VERSIONS.get(kind)
        self._connect, self._advice, self._attempts = connect, advice, attempts
        self._adapter: Any = None
        self._date = ""

    @property
    def clock(self) -> float | None:
        """The service's own time, as of its last answer."""
        parts = email.utils.parsedate_tz(self._date)
        return email.utils.mktime_tz(parts) if parts else None

    def endpoint(self) -> str:
        """For use once it has answered."""
        return _without_password(str(self._adapter.get_endpoint())).rstrip("/")

    def _send(self, method: str, path: str, body: object) -> Any:
        from keystoneauth1 import exceptions

        headers = {"Accept": "application/json"}
        if self._version:
            headers["OpenStack-API-Version"] = f"{self._kind} {self._version}"
        try:
            self._adapter = self._adapter or self._connect()
            return self._adapter.request(
                path, method, json=body, headers=headers, raise_exc=False, connect_retries=0
            )
        except exceptions.CatalogException:
            cause = f"the catalog has no {self._kind} service in this region"
            raise Unavailable(f"{cause}. {self._advice.endpoint}") from None
        except exceptions.HttpError as error:  # The service's own statuses do not raise.
            cause = f"Keystone answers {error.http_status}"
            raise Unavailable(f"{cause}. {self._advice.credentials}") from None
        except (exceptions.ClientException, OSError, ValueError) as error:
            raise Unavailable(self._advice.on(f"cannot reach {self._name}", error)) from None

    def request(self, method: str, path: str, body: object = None) -> bytes:
        return bytes(self._exchange(method, path, body).content)

    def begin(self, path: str, body: object) -> str:
        """Posts a request that the service carries out later, and returns its ID."""
        return str(self._exchange("POST", path, body).headers.get("x-openstack-request-id", ""))

    def _exchange(self, method: str, path: str, body: object) -> Any:
        def may_pass(reply: Any) -> bool:
            return bool(reply.status_code == 429 or (reply.status_code >= 500 and method == "GET"))

        reply = tenacity.Retrying(
            retry=tenacity.retry_if_result(may_pass),
            wait=_pause,
            stop=tenacity.stop_after_attempt(self._attempts),
            retry_error_callback=_last_reply,
        )(self._send, method, path, body)
        LOG.debug("%s: %s %.200s: %d", self._name, method, path, reply.status_code)
        self._date = reply.headers.get("Date", "")
        if not reply.ok:
            raise self._failure(f"{method} {path.partition('?')[0]}", reply)
        return reply

    def _failure(self, request: str, reply: Any) -> Unavailable:
        status = reply.status_code
        said = f"{self._name} answers {status} to {request}"
        if status == 406:
            return Unavailable(f"{self._name} lacks microversion {self._version}. Upgrade it.")
        if status >= 500:
            return Unavailable(f"{said}. See its log.")
        words = _own_words(reply)
        # Nova also answers 403 for a quota.
        is_of_a_role = self._kind != "compute" or not words or words.startswith("Policy")
        if status == 401 or (status == 403 and is_of_a_role):
            return Declined(f"{said}. {self._advice.role}")
        kind = {400: Rejected, 404: NotFound, 409: Conflict}.get(status, Declined)
        error = kind(f"{said}: {words.rstrip('.')}." if words else f"{said}. See its log.")
        error.detail = words
        return error

    def ask(self, method: str, path: str, kind: type[T], body: object = None) -> T:
        try:
            return msgspec.json.decode(self.request(method, path, body), type=kind)
        except msgspec.DecodeError:
            raise Unavailable(
                f"the answer to {method} {path.partition('?')[0]} is not what {self._name} gives. "
                f"{self._advice.endpoint}"
            ) from None

    def part(self, path: str, key: str, kind: type[T]) -> T:
        body = self.ask("GET", path, dict[str, Any])
        if body.get("truncated"):
            raise Unavailable(f"Keystone cuts the list of {key} short. Raise its list_limit.")
        return self.convert(body.get(key), kind)

    def convert(self, value: object, kind: type[T]) -> T:
        try:
            return msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError as error:
            raise Unavailable(
                f"{self._name} leaves out fields ({error}). {self._advice.role}"
            ) from None


def one_line(words: str) -> str:
    return " ".join(words.split())[:300]


def _own_words(reply: Any) -> str:
    """Placement has a list of errors. Nova and Keystone have a message under the only key."""
    with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
        (value,) = json.loads(reply.content).values()
        if isinstance(value, list):
            return one_line(value[0]["detail"].strip().rpartition("\n")[2])
        return one_line(value["message"])
    return ""


def _last_reply(attempt: tenacity.RetryCallState) -> Any:
    assert attempt.outcome
    return attempt.outcome.result()


def _pause(attempt: tenacity.RetryCallState) -> float:
    asked = _last_reply(attempt).headers.get("Retry-After", "")
    return min(_LONGEST_PAUSE, int(asked) if asked.isdecimal() else attempt.attempt_number / 2)


def silence() -> None:
    """We report each failure once ourselves, and at debug level they would log requests."""
    for library in ("keystoneauth", "openstack", "urllib3"):
        logging.getLogger(library).setLevel(logging.CRITICAL)


def _is_about_tls(error: BaseException | None) -> bool:
    """keystoneauth and openstacksdk each wrap the error, and some only quote it."""
    while error is not None:
        if isinstance(error, ssl.SSLError) or "SSLError" in str(error):
            return True
        error = error.__cause__ or error.__context__
    return False


def _without_password(text: str) -> str:
    return re.sub(r"(?<=//)[^/\s]*@", "", text)


def short_cause(error: Exception) -> str:
    """Shortens the nested text of requests and urllib3, and drops any password in a URL."""
    text = _without_password(" ".join(str(error).split()))
    url = re.search(r"https?://[^\s'\",]*[^\s'\",:.]", text)
    reason = re.search(r"\[(?:Errno -?\d+|SSL[^\]]*)\] ([^'\")(]+)", text)
    return f"{url[0]}: {reason[1].strip()}" if url and reason else text[:300].rstrip(".")
