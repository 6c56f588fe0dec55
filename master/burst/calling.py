"""Calls one site's provider, in threads, and tells the fleet what came of it."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import DeferredSemaphore
from twisted.internet.threads import deferToThreadPool
from twisted.logger import Logger
from twisted.python.threadpool import ThreadPool

from bitdew.errors import printable
from master.burst.providers import Launch, Provider, ProviderError
from master.core.renting.fleet import Fleet
from master.core.renting.nodes import Node, State
from master.core.sites import Site, Trouble

if TYPE_CHECKING:
    from master.hub import Hub

_CALLS_AT_ONCE = 4
_LISTINGS_PER_STOP = 6
_STEADY_SECONDS = 15.0
_EMPTY_SECONDS = 120.0

log = Logger()


class Caller:
    def __init__(self, hub: "Hub", fleet: Fleet, site: Site, provider: Provider) -> None:
        self._hub = hub
        self._fleet = fleet
        self._site = site
        self._provider = provider
        # A thread is left for listings, and for stops, however many launches are waiting.
        self._starts = DeferredSemaphore(_CALLS_AT_ONCE)
        self._stops = DeferredSemaphore(_CALLS_AT_ONCE)
        self._threads = ThreadPool(0, 2 * _CALLS_AT_ONCE + 1, site.name)
        self._threads.start()
        hub.reactor.addSystemEventTrigger("during", "shutdown", self._threads.stop)
        self._stopping: set[str] = set()
        self._listed = -math.inf
        self._backoff = 0.0

    async def start(self, node: Node, launch: Callable[[], Launch | None]) -> None:
        """`launch` is asked at the last moment, as the node may no longer be wanted by then."""
        async with self._starts:
            request = launch()
            if request is None:
                self._fleet.withdrawn(node.name, self._hub.now())
                return
            try:
                await self._call(self._provider.start, request)
            except ProviderError as error:
                why = self._complain(f"start {node.name}", error)
                self._fleet.launched(node.name, self._hub.now(), error.trouble, why)
            else:
                self._fleet.launched(node.name, self._hub.now())

    async def stop(self, name: str) -> None:
        """The fleet asks again until a listing confirms it."""
        if name in self._stopping:
            return
        self._stopping.add(name)
        try:
            async with self._stops:
                await self._call(self._provider.stop, name)
        except ProviderError as error:
            self._complain(f"stop {name}", error)
        finally:
            self._stopping.discard(name)

    async def list_if_due(self) -> None:
        asked = self._hub.now()
        if asked < self._listed + (self._backoff or self._pause()):
            return
        self._listed = math.inf
        try:
            listing = await self._call(self._provider.list)
        except ProviderError as error:
            self._backoff = min(_EMPTY_SECONDS, 2 * self._backoff + 1)
            self._fleet.markets[self._site.name].unlisted = self._complain("list nodes", error)
        else:
            self._backoff = 0.0
            self._fleet.listed(self._site.name, listing, asked, self._hub.now())
        finally:
            self._listed = self._hub.now()

    def _pause(self) -> float:
        nodes = self._fleet.at(self._site.name)
        if all(n.state is State.RUNNING and n.name in self._fleet.hosts for n in nodes):
            return _STEADY_SECONDS if nodes else _EMPTY_SECONDS
        return min(_STEADY_SECONDS, self._site.stop_seconds / _LISTINGS_PER_STOP) / 2

    async def _call(self, method: Callable[..., Any], *arguments: object) -> Any:
        try:
            return await deferToThreadPool(self._hub.reactor, self._threads, method, *arguments)
        except ProviderError:
            raise
        except Exception as error:  # a provider's own fault must not lose track of a node
            log.failure("the provider of {site} failed", site=self._site.name)
            raise ProviderError(Trouble.UNKNOWN, repr(error)) from None

    def _complain(self, what: str, error: ProviderError) -> str:
        why = f"{error.trouble}: {printable(str(error))}"
        log.warn("{site}: cannot {what}: {why}", site=self._site.name, what=what, why=why)
        return why
