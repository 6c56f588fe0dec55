"""Each node is a task of a Dask cluster, so its scheduler queues it and counts its worker as busy.

The task's future is published under the node's label. That keeps it alive without a client, and
lets a restarted master find it. Cancelling a future does not end a task that has begun, so running
nodes are found and stopped as processes on the workers.
"""

import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cloudpickle
import distributed

from master.burst import boot
from master.burst.config import SiteConfig
from master.burst.keys import DaskKeys
from master.burst.providers import processes
from master.burst.providers.base import Launch, ProviderError, label_prefix
from master.core.sites import Listed, Presence, Trouble

_SECONDS = 30
_DISTRIBUTED: Any = distributed  # partly typed, and an extra

cloudpickle.register_pickle_by_value(processes)  # workers do not have bitdew


class Provider:
    def __init__(self, config: SiteConfig, grid: str, folder: Path) -> None:
        assert isinstance(config.keys, DaskKeys)
        self._config, self._keys = config, config.keys
        self._prefix = label_prefix(grid, config.site.name)
        self._lock = threading.Lock()
        self._client: Any = None
        self._futures: dict[str, Any] = {}

    def start(self, launch: Launch) -> None:
        label = self._prefix + launch.name
        with self._calling() as client:
            future = client.submit(
                subprocess.run,
                boot.watchdog_command(label),
                input=boot.program(self._config, launch).encode(),
                key=f"{label}-task",  # Dask would replace an argument that equals a key
                resources=self._keys.resources or None,
            )
            self._call(client.publish_dataset, future, name=label)
            self._futures[label] = future

    def list(self) -> dict[str, Listed]:
        with self._calling() as client:
            nodes = {}
            for label in self._call(client.list_datasets):
                if isinstance(label, str) and label.startswith(self._prefix):
                    nodes[label.removeprefix(self._prefix)] = self._describe(label)
            for worker, running in self._call(client.run, processes.running, self._prefix).items():
                nodes |= {name: Listed(worker, Presence.RUNNING) for name in running}
            return nodes

    def stop(self, name: str) -> None:
        with self._calling() as client:
            self._withdraw(self._prefix + name)
            self._call(client.run, processes.terminate, self._prefix, name)

    def _describe(self, label: str) -> Listed:
        if label not in self._futures:
            self._futures[label] = self._call(self._client.get_dataset, label)
        status = self._futures[label].status
        if status in ("pending", "lost"):
            return Listed(label, Presence.PENDING, "waits for a worker")
        self._withdraw(label)
        return Listed(label, Presence.GONE, status)

    def _withdraw(self, label: str) -> None:
        """Dask drops a task that nobody wants any more, unless it has begun."""
        self._call(self._client.unpublish_dataset, label)
        if future := self._futures.pop(label, None):
            self._call(self._client.cancel, [future], force=True)

    def _call(self, method: Any, *arguments: Any, **options: Any) -> Any:
        """A client's own blocking calls would wait for ever on a frozen scheduler or worker."""

        async def call() -> Any:
            return await method(*arguments, **options)

        return self._client.sync(call, callback_timeout=_SECONDS)

    @contextmanager
    def _calling(self) -> Iterator[Any]:
        with self._lock:
            try:
                if not self._client:
                    self._client = self._connect()
                yield self._client
            except Exception as error:  # whatever a worker raised arrives here too
                self.close()
                message = f"{self._keys.scheduler}: {str(error) or type(error).__name__}"
                raise ProviderError(Trouble.UNKNOWN, message) from None

    def _connect(self) -> Any:
        keys, security = self._keys, None
        if keys.tls_ca_file:
            security = _DISTRIBUTED.Security(
                require_encryption=True,
                tls_ca_file=keys.tls_ca_file,
                tls_client_cert=keys.tls_cert,
                tls_client_key=keys.tls_key,
            )
        return _DISTRIBUTED.Client(
            keys.scheduler, timeout=10, security=security, set_as_default=False, name="bitdew"
        )

    def close(self) -> None:
        client, self._client, self._futures = self._client, None, {}
        if client:
            with suppress(Exception):
                client.close(timeout=2)
