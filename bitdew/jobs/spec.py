"""A submitted job and its tasks, as the client, the master and the agents all see them."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, NamedTuple

from blake3 import blake3
from msgspec import Meta, Struct, msgpack
from msgspec.structs import replace

from bitdew import limits
from bitdew.data.names import DataChunk
from bitdew.jobs.goals import Goal
from bitdew.jobs.pins import Environment
from certify.tally import MAX_QUORUM

SAMPLE_STAGE = -1
MAP_STAGE = 0


class Certify(StrEnum):
    VOTE = "vote"
    ADAPTIVE = "adaptive"
    TRUSTED = "trusted"
    OFF = "off"

    @property
    def votes(self) -> bool:
        return self in (Certify.VOTE, Certify.ADAPTIVE)


class CsvLayout(Struct, frozen=True, array_like=True):
    delimiter: str  # followed by a space if spaces after it are to be skipped
    columns: tuple[str, ...]


class Piece(Struct, frozen=True, array_like=True):
    """Whole records of one file."""

    source: str
    length: int
    line: int = 1
    layout: int = 0  # for CSV, an index into the split's layouts
    executable: bool = False


class Split(Struct, frozen=True, array_like=True):
    """The input of one map: pieces laid end to end in chunks, or else a range of numbers."""

    chunks: tuple[DataChunk, ...] = ()
    pieces: tuple[Piece, ...] = ()
    layouts: tuple[CsvLayout, ...] = ()
    numbers: tuple[int, int, int] | None = None
    share: tuple[int, int] | None = None  # for an earlier job's pairs: which part, of how many
    stride: Annotated[int, Meta(ge=1)] = 1  # of those pairs, one in so many is read
    inline: bytes = b""  # an executor's calls, which refer to the pieces

    def __str__(self) -> str:
        if self.numbers and (numbers := range(*self.numbers)):
            return f"records {numbers[0]} to {numbers[-1]}"
        if self.inline:
            return "a call"
        if self.share:
            return f"pairs of {self.pieces[0].source}"
        return ", ".join(f"{piece.source} from line {piece.line}" for piece in self.pieces[:3])

    @property
    def lines(self) -> tuple[int, ...]:
        return tuple(piece.line for piece in self.pieces)

    def at_lines(self, lines: Iterable[int]) -> "Split":
        """The same records, as if they stood elsewhere in their files."""
        moved = (replace(piece, line=n) for piece, n in zip(self.pieces, lines, strict=False))
        return replace(self, pieces=tuple(moved))


class Plan(Struct, frozen=True):
    """The shape of a job's tasks. Under one plan, the same code gives the same bytes."""

    maps: Annotated[int, Meta(ge=1, le=limits.MAPS)]
    partitions: Annotated[int, Meta(ge=0, le=limits.PARTITIONS)] = 0  # 0: no shuffle
    fan_in: Annotated[int, Meta(ge=2, le=limits.FAN_IN)] = 2
    groups: tuple[tuple[Annotated[int, Meta(ge=1, le=limits.FAN_IN)], ...], ...] = ()
    """How many inputs each fold has, level by level, if not `fan_in` throughout."""

    def widths(self) -> list[int]:
        """How many maps there are, and then how many folds a partition has at each level."""
        widths = [self.maps, *map(len, self.groups)]
        while self.partitions and (len(widths) == 1 or widths[-1] > 1):
            widths.append(-(-widths[-1] // self.fan_in))
        return widths


class Code(Struct, frozen=True):
    """Modules and side files, and either the job file among them or a pickled job."""

    modules: Split
    side_files: Split
    entry: str
    python: tuple[int, int] | None = None  # set for a pickle, which runs on that version alone
    environment: Environment | None = None


class JobSpec(Struct, frozen=True, kw_only=True):
    """What the master signs and agents run."""

    id: str = ""
    submitter: str = ""  # both are the master's to fill in
    name: Annotated[str, Meta(max_length=200)]
    code: Code
    params: bytes
    plan: Plan
    certify: Certify = Certify.VOTE
    quorum: Annotated[int, Meta(ge=1, le=MAX_QUORUM)] = 2
    replica: Annotated[int, Meta(ge=0, le=1000)] = 0
    skip_bad: Annotated[int, Meta(ge=0)] = 0
    task_timeout: Annotated[float, Meta(gt=0)] | None = None
    wheels: Split = Split()  # those that the hosts at submission needed
    setting: bytes = b""  # a digest of the software around the job, where its client knows it
    executor: bool = False  # its tasks come one by one, for as long as its client is connected

    def recipe(self) -> bytes:
        """A digest of all that results depend on, but for the input and the plan."""
        terms = self.code, self.params, self.skip_bad, self.setting, self.certify is Certify.TRUSTED
        return blake3(msgpack.encode(terms)).digest()

    @property
    def chunks(self) -> tuple[DataChunk, ...]:
        return self.code.modules.chunks + self.code.side_files.chunks + self.wheels.chunks


class Grain(Struct, frozen=True):
    """How much input makes a map. A job that reuses results keeps that of its last run."""

    size: Annotated[int, Meta(ge=1)]
    records: Annotated[int, Meta(ge=1)]


class Precedent(Struct, frozen=True):
    """How the last job with the same recipe was cut."""

    grain: Grain
    plan: Plan
    sample: Split | None


class Submission(Struct, frozen=True):
    spec: JobSpec
    splits: tuple[Split, ...]
    sample: Split | None = None  # chooses the boundaries of a sort
    names: tuple[str, ...] = ()  # the named data that the input comes from
    goal: Goal | None = None
    after: tuple[str, ...] = ()  # the jobs that it comes from
    reuse: Grain | None = None
    continues: str = ""  # an executor's job, whose connection broke

    @property
    def input_chunks(self) -> list[DataChunk]:
        return [chunk for split in self.splits for chunk in split.chunks]

    @property
    def chunks(self) -> list[DataChunk]:
        sampled = self.sample.chunks if self.sample else ()
        return [*self.spec.chunks, *sampled, *self.input_chunks]

    def task(self, task: "TaskId", inputs: list[DataChunk]) -> "TaskSpec":
        """`inputs` are the outputs of the tasks that feed it."""
        split = None
        if task.stage == SAMPLE_STAGE:
            split = self.sample
        elif task.stage == MAP_STAGE:
            split = self.splits[task.number]
        elif task.stage == 1:
            inputs = [item.slice(task.part) for item in inputs]
        return TaskSpec(self.spec.id, task, split, tuple(inputs))


class TaskId(NamedTuple):
    stage: int  # SAMPLE_STAGE, MAP_STAGE, or the level of a fold
    part: int
    number: int

    def __str__(self) -> str:
        if self.stage == SAMPLE_STAGE:
            return "sample"
        if self.stage == MAP_STAGE:
            return f"map {self.number}"
        return f"fold {self.stage}.{self.number} of partition {self.part}"


class Origin(Struct, frozen=True, array_like=True):
    """The task of an earlier job on which a reused vote was cast."""

    job: str
    id: TaskId
    lines: tuple[int, ...]

    def of(self, task: "TaskSpec") -> "TaskSpec":
        """That task, given the present one with the same input."""
        return TaskSpec(
            self.job, self.id, task.split and task.split.at_lines(self.lines), task.inputs
        )


class Checkpoint(Struct, frozen=True, array_like=True):
    """A map's place, to go on from. The first chunk describes the others."""

    chunks: Annotated[
        tuple[DataChunk, ...], Meta(min_length=1, max_length=limits.CHECKPOINT_CHUNKS)
    ]
    seconds: Annotated[float, Meta(ge=0, le=1e9)]  # of work that it saves


class TaskSpec(Struct, frozen=True, array_like=True):
    job: str
    id: TaskId
    split: Split | None
    inputs: tuple[DataChunk, ...]  # the outputs of earlier tasks

    @property
    def needs(self) -> tuple[DataChunk, ...]:
        return self.inputs + self.split.chunks if self.split else self.inputs

    def digest(self) -> bytes:
        return blake3(msgpack.encode(self)).digest()
