"""What each owner has earned and lost, over all jobs."""

from msgspec import Struct

LOSSES_TO_BAN = 3
PROVEN_AFTER = 50
SAMPLE_SHARE = 0.05


class Reputation(Struct):
    clean: int = 0  # results that were checked and agreed, since the last loss
    tasks: int = 0  # certified
    seconds: float = 0.0  # that those tasks usually took
    lost: list[str] = []  # the jobs in which the owner was refuted
    excused: int = 0  # jobs lost for what may have been an honest reason

    @property
    def banned(self) -> bool:
        return len(self.lost) >= LOSSES_TO_BAN

    @property
    def check_share(self) -> float:
        """How many of the owner's results an adaptive job checks."""
        return SAMPLE_SHARE if self.clean >= PROVEN_AFTER else 1.0


class Reputations(dict[str, Reputation]):
    def __missing__(self, owner: str) -> Reputation:
        return self.setdefault(owner, Reputation())

    def credit(self, owner: str) -> tuple[int, float]:
        """Certified tasks, and their seconds."""
        return self[owner].tasks, self[owner].seconds
