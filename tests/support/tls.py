"""Placement behind TLS with a private CA. For use inside the lab."""

import subprocess

from nova_mig.lab import paths
from nova_mig.lab.services import Service, listens

CA, _KEY, _PORT = paths.ROOT / "ca.pem", paths.ROOT / "key.pem", 8443


def serve():
    """Returns its URL."""
    subject = ["-subj", "/CN=lab", "-addext", "subjectAltName=IP:127.0.0.1"]
    key = ["-newkey", "rsa:2048", "-nodes", "-keyout", _KEY]
    subprocess.run(["openssl", "req", "-x509", *key, *subject, "-out", CA], check=True)
    gunicorn = (paths.SERVICE_PYTHON, "-m", "gunicorn", f"--config={paths.ROOT}/gunicorn.py")
    secure = (f"--bind=127.0.0.1:{_PORT}", f"--certfile={CA}", f"--keyfile={_KEY}")
    command = (*gunicorn, *secure, "placement.wsgi.api:application")
    service = Service("tls-placement", command, lambda: listens(_PORT))
    service.start()
    service.wait()
    return f"https://127.0.0.1:{_PORT}"
