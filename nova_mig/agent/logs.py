"""oslo.log, set up from our own file."""

import logging

from oslo_config import cfg
from oslo_log import log

from nova_mig.conf import mending
from nova_mig.conf.options import Options
from nova_mig.errors import BadInput
from nova_mig.output.escape import printable
from nova_mig.systems.openstack import http


def _as_text(record: logging.LogRecord) -> bool:
    """A name from outside must not start a line of its own, or steer a terminal."""
    record.msg, record.args = printable(record.getMessage()), ()
    return True


def set_up(options: Options, debug: bool) -> None:
    conf = options.conf
    conf.register_opts([option for option in mending.logging_options() if option.dest not in conf])
    if debug:
        conf.set_override("debug", True)
    elsewhere = conf.log_file or conf.log_dir or conf.use_journal or conf.use_syslog
    source = conf.get_location("use_stderr")
    if not elsewhere and source and source.location is cfg.Locations.opt_default:
        conf.set_default("use_stderr", True)
    root = logging.getLogger()
    earlier = list(root.handlers)
    try:
        log.setup(conf, "nova-mig-agent", fix_eventlet=False)
    except (OSError, RuntimeError, ValueError, log.LogConfigError) as error:
        root.handlers = earlier
        raise BadInput(f"cannot set up logging: {error}. Correct the log options.") from None
    for handler in earlier:
        handler.close()
    for handler in root.handlers:
        handler.addFilter(_as_text)
    http.silence()
