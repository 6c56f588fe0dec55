"""Lets go of the memory that starting up or a job has touched, and that an idle agent does not use.

Windows and macOS page an idle process out by themselves.
"""

import ctypes
import mmap
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

_READ_ONLY_LIBRARY = re.compile(rb"(\w+)-(\w+) r-.p .*\.so[.\d]*$")


def pristine_libraries(smaps: Iterable[bytes]) -> Iterator[range]:
    """The addresses whose pages are as in their library's file, and come back from it if needed."""
    area = None
    for line in smaps:
        if found := _READ_ONLY_LIBRARY.match(line):
            area = range(int(found[1], 16), int(found[2], 16))
        elif line.startswith((b"Anonymous:", b"Swap:")) and int(line.split()[1]):
            area = None  # the loader wrote to it before it made it read-only
        elif area and line.startswith(b"VmFlags:"):  # an area's last line
            yield area
            area = None


def trim() -> None:
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        with Path("/proc/self/smaps").open("rb") as smaps:
            areas = list(pristine_libraries(smaps))
        if hasattr(libc, "malloc_trim"):  # glibc's; musl keeps no freed heap
            libc.malloc_trim(0)
        for area in areas:
            start, length = ctypes.c_void_p(area.start), ctypes.c_size_t(len(area))
            libc.madvise(start, length, mmap.MADV_DONTNEED)
