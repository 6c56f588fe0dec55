"""Hadoop's -D settings: those that we honour, those that change nothing here, and the rest."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from bitdew import limits
from bitdew.errors import BitdewError
from bitdew.streaming.fields import Division, KeyPart, key_parts

REDUCES = "mapreduce.job.reduces"
PARTITIONER = "mapred.partitioner.class"
_COMPARATOR = "mapreduce.job.output.key.comparator.class"
_PARTITION_BY = "mapreduce.partition.keypartitioner.options"
_SORT_BY = "mapreduce.partition.keycomparator.options"
_KEY_SEPARATOR = "mapreduce.map.output.key.field.separator"
_OUTPUT_SEPARATOR = "mapreduce.output.textoutputformat.separator"
_MIN_SPLIT = "mapreduce.input.fileinputformat.split.minsize"
_COMPRESS = "mapreduce.output.fileoutputformat.compress"

_RENAMED = {
    "mapred.reduce.tasks": REDUCES,
    "mapred.map.tasks": "mapreduce.job.maps",
    "mapred.job.name": "mapreduce.job.name",
    "mapred.output.key.comparator.class": _COMPARATOR,
    "mapred.text.key.partitioner.options": _PARTITION_BY,
    "mapred.text.key.comparator.options": _SORT_BY,
    "map.output.key.field.separator": _KEY_SEPARATOR,
    "mapred.textoutputformat.separator": _OUTPUT_SEPARATOR,
    "mapred.min.split.size": _MIN_SPLIT,
    "mapred.output.compress": _COMPRESS,
}
_HADOOPS = re.compile(
    r"(mapred|mapreduce|stream|yarn|dfs|fs|io|ipc|hadoop|textinputformat|num\.key|key\.value)\.",
    re.IGNORECASE,
)
TUNING = (
    "*.memory.mb",
    "*.java.opts",
    "*.cpu.vcores",
    "*.speculative",
    "*.speculative.execution",
    "*.maxattempts",
    "*.max.attempts",
    "*.task.timeout",
    "*.job.queuename",
    "*.job.queue.name",
    "*.job.priority",
    "*.job.running.*.limit",
    "*.slowstart.*",
    "*io.sort.*",
    "*.split.maxsize",
    "mapreduce.reduce.shuffle.*",
    "mapreduce.map.output.compress*",
    "mapred.compress.map.output",
    "mapred.map.output.compression.codec",
    "yarn.app.mapreduce.am.*",
    "dfs.replication",
    "stream.tmpdir",
    "stream.jobconf.truncate.limit",
)
_BLOCK_BYTES = 128 * limits.MIB
_SMALL_FILE_BYTES = 8 * limits.MIB  # cut up, it would start more processes than it is worth
_SPLIT_SLOP = 1.1


class Settings:
    def __init__(self, given: Mapping[str, str]) -> None:
        self._given = {_RENAMED.get(name, name): value for name, value in given.items()}
        self._unread = dict(self._given)
        self.name = self._take("mapreduce.job.name") or "streaming"
        self.reduces = self._number(REDUCES, 1, 0, limits.PARTITIONS)
        self._maps = self._number("mapreduce.job.maps", 2, 0, 1 << 31) or 1
        self._min_split = self._number(_MIN_SPLIT, 0, 0, 1 << 63)
        self.exit_fails = self._flag("stream.non.zero.exit.is.failure", default=True)
        if self._flag(_COMPRESS, default=False):
            raise BitdewError(f"-D {_COMPRESS}=true is not supported: compress the parts later")

        to_file, to_reducer = self._joint(_OUTPUT_SEPARATOR), "stream.reduce.input.field.separator"
        self.mapped = self._division("map")._replace(joint=self._joint(to_reducer))
        self.mapped_to_file = self.mapped._replace(joint=to_file)
        reduced = self._division("reduce")
        self.reduced = reduced._replace(joint=to_file)
        self.combined = reduced._replace(joint=self.mapped.joint)

        self.key_separator = self._separator(_KEY_SEPARATOR)
        self.sort_by = self._key_parts(_COMPARATOR, "KeyFieldBasedComparator", _SORT_BY)
        self.partition_by = self._key_parts(PARTITIONER, "KeyFieldBasedPartitioner", _PARTITION_BY)
        leading = self._number("num.key.fields.for.partition", 0, 0, 1 << 31)
        if leading and self._given.get(PARTITIONER, "").endswith("KeyFieldBasedPartitioner"):
            self.partition_by = (KeyPart(end_field=leading),)

        for name in self._unread:
            if _HADOOPS.match(name) and not any(fnmatchcase(name, each) for each in TUNING):
                raise BitdewError(f"-D {name} is not supported: see docs/streaming.md")

    def environment(self, of_task: Mapping[str, str]) -> dict[str, str]:
        """As variables, under their present and their former names."""
        values = {**self._given, REDUCES: str(self.reduces), **of_task}
        values |= {old: values[new] for old, new in _RENAMED.items() if new in values}
        return {re.sub("[^0-9A-Za-z]", "_", name): value for name, value in values.items()}

    def keeps_whole(self, size: int, total: int) -> bool:
        """Hadoop would not split it, so that its mapper may count on seeing its first line.

        A pipe has no size, and may be of any length.
        """
        split = max(self._min_split, _SMALL_FILE_BYTES, min(total // self._maps, _BLOCK_BYTES))
        return 0 < size <= split * _SPLIT_SLOP

    def _take(self, name: str) -> str | None:
        return self._unread.pop(name, None)

    def _number(self, name: str, default: int, low: int, high: int) -> int:
        if (text := self._take(name)) is None:
            return default
        if not re.fullmatch(r"\s*[0-9]{1,19}\s*", text) or not low <= int(text) <= high:
            raise BitdewError(f"{name} must be a whole number from {low} to {high:,}, not {text!r}")
        return int(text)

    def _flag(self, name: str, *, default: bool) -> bool:
        if (text := self._take(name)) is None:
            return default
        if text.strip().lower() not in ("true", "false"):
            raise BitdewError(f"{name} must be true or false, not {text!r}")
        return text.strip().lower() == "true"

    def _joint(self, name: str) -> bytes | None:
        if (text := self._take(name)) is None:
            return None
        if "\n" in text or "\r" in text:
            raise BitdewError(f"{name} cannot hold a line end")
        if text == r"\t":
            raise BitdewError(rf"{name} is a backslash and a t; for a tab, type $'\t'")
        return text.encode(errors="surrogateescape")

    def _separator(self, name: str) -> bytes:
        if (separator := self._joint(name)) == b"":
            raise BitdewError(f"{name} cannot be empty")
        return separator or b"\t"

    def _division(self, side: str) -> Division:
        separator = self._separator(f"stream.{side}.output.field.separator")
        fields = self._number(f"stream.num.{side}.output.key.fields", 1, 1, 1 << 30)
        return Division(separator, fields)

    def _key_parts(self, setting: str, java_class: str, options: str) -> tuple[KeyPart, ...]:
        chosen, parts = self._take(setting), key_parts(options, self._take(options) or "")
        if chosen is None and parts:
            how = "-partitioner " if setting == PARTITIONER else f"-D {setting}="
            raise BitdewError(f"-D {options} has no effect without {how}{java_class}")
        if chosen is None or (setting == PARTITIONER and is_class(chosen, "HashPartitioner")):
            return ()
        if not is_class(chosen, java_class):
            raise BitdewError(f"the Java class {chosen} is not supported, only {java_class}")
        return parts


def is_class(given: str, *names: str) -> bool:
    """Whether this is one of these classes of Hadoop's, with or without its package."""
    package, _, name = given.strip().rpartition(".")
    return name in names and (not package or package.startswith("org.apache.hadoop."))
