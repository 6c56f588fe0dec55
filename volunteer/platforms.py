"""What about a machine changes how it rounds."""

import platform
import re
import sys
from pathlib import Path

_CPU_INFO = Path("/proc/cpuinfo")
_KERNEL_CHOOSERS = r"\b(?:GenuineIntel|AuthenticAMD|avx|avx2|avx512f|fma|sve)\b"


def family() -> str:
    """The system, the architecture, and what BLAS libraries choose their kernels by."""
    cpu = ""
    if _CPU_INFO.exists():
        with _CPU_INFO.open() as file:
            cpu = file.read(8192)
    features = sorted(set(re.findall(_KERNEL_CHOOSERS, cpu or platform.processor())))
    return " ".join([sys.platform, platform.machine().lower(), *features])[:100]
