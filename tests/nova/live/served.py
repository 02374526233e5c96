"""Nova's own API on a port, behind the lab's Keystone, for the admin's commands."""

from tests.nova.live.harness import Harness

# isort: split
import json
import os
from pathlib import Path

import eventlet
from eventlet import wsgi
from keystonemiddleware import auth_token

CLOUDS = Path(os.environ["OS_CLIENT_CONFIG_FILE"])
ADMIN = json.loads(CLOUDS.read_text())["clouds"]["lab"]["auth"]


class Served(Harness):
    def serve_the_api(self):
        """The harness's own application, with real tokens in place of its made-up headers."""
        application, self.asked = self.api_fixture.app(), []

        def translate(environ, start):
            self.asked.append(environ["PATH_INFO"])
            environ["HTTP_X_AUTH_USER"] = environ["HTTP_X_USER_NAME"]
            environ["HTTP_X_AUTH_PROJECT_ID"] = environ["HTTP_X_PROJECT_ID"]
            return application(environ, start)

        settings = {"auth_type": "password", "interface": "public", **ADMIN}
        guarded = auth_token.AuthProtocol(translate, settings)
        server = eventlet.spawn(
            wsgi.server, eventlet.listen(("127.0.0.1", 8774)), guarded, log_output=False
        )
        self.addCleanup(server.kill)
