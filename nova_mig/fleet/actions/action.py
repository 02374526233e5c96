"""What the executor needs of a step."""

from nova_mig.errors import Error, Refused, Unavailable
from nova_mig.model.fleet_plan import Progress

OUTAGE_SECONDS = 60


class Action:
    """It raises StalePlan if the step has no point any more, which is no failure."""

    seconds: float = 0  # For so long it may be pending.
    outage: float = 5  # And for so long a service may be away.
    late = "it has not ended in time."
    lateness: type[Error] = Unavailable  # What is raised with that.
    is_in_flight = False  # A server is on its way, which only a rerun can see through.

    def progress(self) -> Progress:
        """Asks the cloud, and never goes by the answer to take alone."""
        raise NotImplementedError

    def take(self) -> None:
        raise NotImplementedError


class Overtaken(Refused):
    """Someone else has asked for a card between our look and our wish. A new plan may do."""


class NoDestination(Error):
    """The servers are where they were, and another destination may do."""

    def __init__(self, message: str, host: str, server: str | None = None) -> None:
        super().__init__(message)
        self.host, self.server = host, server
