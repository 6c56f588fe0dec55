"""What has lately happened to each user's data, for `watch`."""

import secrets
from collections import defaultdict, deque
from dataclasses import dataclass, field
from itertools import islice

from bitdew.errors import BitdewError
from bitdew.wire.api import DataEvent, Events

_EVENTS_KEPT = 100_000
_EVENTS_PER_ANSWER = 10_000


@dataclass
class _Feed:
    events: deque[DataEvent] = field(default_factory=lambda: deque(maxlen=_EVENTS_KEPT))
    count: int = 0


class Feeds:
    def __init__(self) -> None:
        self._feeds: defaultdict[str, _Feed] = defaultdict(_Feed)
        self._epoch = secrets.randbits(62)

    def announce(self, owner: str, event: DataEvent) -> None:
        self._feeds[owner].events.append(event)
        self._feeds[owner].count += 1

    def since(self, owner: str, cursor: tuple[int, int] | None) -> Events:
        feed = self._feeds[owner]
        epoch, seen = cursor or (self._epoch, feed.count)
        behind = feed.count - seen
        if epoch != self._epoch or not 0 <= behind <= len(feed.events):
            raise BitdewError(
                "events were missed: the master restarted, or they were read too slowly"
            )
        events = list(islice(reversed(feed.events), behind))[::-1][:_EVENTS_PER_ANSWER]
        return Events(events, (epoch, seen + len(events)))
