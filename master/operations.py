"""What only a lasting master has: retention, health, metrics and checkups."""

from twisted.internet.defer import Deferred

from bitdew.doctor.machine import raise_file_limit
from bitdew.wire import tls
from bitdew.wire.addresses import Address
from master.api.checkups import CheckupCalls
from master.api.jobs import JobCalls
from master.api.monitoring import MonitoringCalls
from master.api.retention import RetentionCalls
from master.hub import Hub
from master.settings import Settings


def start(
    hub: Hub, jobs: JobCalls, settings: Settings, public: Address, server: tls.Server, seed: bytes
) -> list[object]:
    """Returns the handlers of their calls."""
    raise_file_limit()
    Deferred.fromCoroutine(hub.retention.run())
    return [
        MonitoringCalls(hub, settings, public, server, seed),
        CheckupCalls(hub, server.pin),
        RetentionCalls(hub, jobs),
    ]
