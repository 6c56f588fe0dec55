"""Calls for load balancers, Prometheus and the operator's doctor."""

import hmac
from collections import Counter

from prometheus_client import disable_created_metrics
from prometheus_client.exposition import choose_encoder

from bitdew.doctor import machine
from bitdew.wire import tls
from bitdew.wire.addresses import Address
from bitdew.wire.operating import Examination, Scraper
from master.api.web import Call, Reply, Role, route
from master.hub import Hub
from master.monitoring.health import CHECKS, Health
from master.monitoring.metrics import Metrics
from master.settings import Settings

_TEXT = "text/plain; charset=utf-8"


class MonitoringCalls:
    def __init__(
        self, hub: Hub, settings: Settings, public: Address, server: tls.Server, seed: bytes
    ) -> None:
        self._hub = hub
        self._settings = settings
        self._public = public
        self._certificate = server.certificate
        self._seed = seed
        self._renewals = int(hub.journal.fact("scraper"))
        catalog = settings.home / "catalog.db"
        self._health = Health(hub.journal, catalog, hub.store)
        self._health.watch(hub.reactor)
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._metrics = Metrics(hub, self._health, catalog)

    @route("GET", "/health", Role.ANYONE)
    def health(self, call: Call) -> Reply:
        """Anyone learns which checks fail, and only the operator why."""
        faults = self._health.faults()
        lines = (f"{check} {'failing' if check in faults else 'ok'}\n" for check in CHECKS)
        return Reply(503 if faults else 200, _TEXT, "".join(lines).encode())

    @route("HEAD", "/health", Role.ANYONE)
    def health_code(self, call: Call) -> Reply:
        return self.health(call)

    @route("GET", "/metrics", Role.ANYONE)
    def metrics(self, call: Call) -> Reply:
        """The scraper's token is no account's, so it opens no other call."""
        given = call.request.getHeader(b"authorization") or b""
        if not hmac.compare_digest(given, f"Bearer {self._token()}".encode()):
            call.request.setHeader(b"www-authenticate", b"Bearer")
            return Reply(401, _TEXT, b"this needs the token that `bitdew scraper` writes\n")
        accepted = call.request.getHeader(b"accept") or b""
        encode, content_type = choose_encoder(accepted.decode("latin-1"))
        return Reply(200, content_type, encode(self._metrics.registry))

    @route("GET", "/scraper", Role.OPERATOR)
    def scraper(self, call: Call) -> Scraper:
        return Scraper(self._public, self._certificate, tls.SERVER_NAME, self._token())

    @route("POST", "/scraper", Role.OPERATOR)
    def renew_scraper(self, call: Call) -> Scraper:
        with self._hub.journal.at_once():
            self._hub.journal.set_fact("scraper", self._renewals + 1)
        self._renewals += 1
        return self.scraper(call)

    @route("GET", "/examination", Role.OPERATOR)
    def examination(self, call: Call) -> Examination:
        scheduler, settings = self._hub.scheduler, self._settings
        pythons = Counter("{}.{}".format(*host.python) for host in scheduler.hosts.values())
        return Examination(
            self._health.faults(),
            self._public,
            settings.listen,
            settings.sandbox,
            settings.slots,
            len(scheduler.enrolled),
            len(scheduler.enrolled.intersection(scheduler.hosts)),
            machine.file_limit(),
            dict(pythons.most_common(10)),
            self._hub.retention.aging.unfetched(),
        )

    def _token(self) -> str:
        return hmac.new(self._seed, b"scraper %d" % self._renewals, "sha256").hexdigest()
