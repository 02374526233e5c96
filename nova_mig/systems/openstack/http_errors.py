"""What the HTTP libraries say when they fail."""

import logging
import re
import ssl


def silence() -> None:
    """We report each failure once ourselves, and at debug level they would log requests."""
    for library in ("keystoneauth", "openstack", "urllib3"):
        logging.getLogger(library).setLevel(logging.CRITICAL)


def is_about_tls(error: BaseException | None) -> bool:
    """keystoneauth and openstacksdk each wrap the error, and some only quote it."""
    while error is not None:
        if isinstance(error, ssl.SSLError) or "SSLError" in str(error):
            return True
        error = error.__cause__ or error.__context__
    return False


def short_cause(error: Exception) -> str:
    """Shortens the nested text of requests and urllib3, and drops any password in a URL."""
    text = re.sub(r"(?<=//)[^/\s]*@", "", " ".join(str(error).split()))
    url = re.search(r"https?://[^\s'\",]*[^\s'\",:.]", text)
    reason = re.search(r"\[(?:Errno -?\d+|SSL[^\]]*)\] ([^'\")(]+)", text)
    return f"{url[0]}: {reason[1].strip()}" if url and reason else text[:300].rstrip(".")
