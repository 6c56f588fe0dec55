"""A submitted job and its tasks, as the client, the master and the agents all see them."""

from enum import StrEnum
from typing import Annotated, NamedTuple

from blake3 import blake3
from msgspec import Meta, Struct, msgpack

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

    def __str__(self) -> str:
        if self.numbers and (numbers := range(*self.numbers)):
            return f"records {numbers[0]} to {numbers[-1]}"
        return ", ".join(f"{piece.source} from line {piece.line}" for piece in self.pieces[:3])


class Plan(Struct, frozen=True):
    """The shape of a job's tasks. Under one plan, the same code gives the same bytes."""

    maps: Annotated[int, Meta(ge=1, le=limits.MAPS)]
    partitions: Annotated[int, Meta(ge=0, le=limits.PARTITIONS)] = 0  # 0: no shuffle
    fan_in: Annotated[int, Meta(ge=2, le=limits.FAN_IN)] = 2

    def widths(self) -> list[int]:
        """How many maps there are, and then how many folds a partition has at each level."""
        widths = [self.maps]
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
    wheels: Split = (
        Split()
    )  # those that the hosts at submission needed; results do not depend on it

    @property
    def chunks(self) -> tuple[DataChunk, ...]:
        return self.code.modules.chunks + self.code.side_files.chunks + self.wheels.chunks


class Submission(Struct, frozen=True):
    spec: JobSpec
    splits: tuple[Split, ...]
    sample: Split | None = None  # chooses the boundaries of a sort
    names: tuple[str, ...] = ()  # the named data that the input comes from
    goal: Goal | None = None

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
