"""Times `bitdew streaming` on two slots against the shell's pipeline."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from filecmp import cmp
from pathlib import Path

WORDS = r"""awk '{ for (i = 1; i <= NF; i++) print $i "\t1" }'"""
SUM = r"""awk '$1 != k && NR > 1 { print k "\t" n; n = 0 } { k = $1; n += $2 } END { print k "\t" n }'"""  # noqa: E501
CASES = {"count": (WORDS, SUM), "sort": ("cat", "cat")}


def seconds(argv: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(argv, check=True, stderr=subprocess.DEVNULL, env=os.environ | {"LC_ALL": "C"})
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("files", nargs="+")
    arguments = parser.parse_args()
    mapper, reducer = CASES[arguments.case]
    for file in arguments.files:
        with tempfile.TemporaryDirectory() as folder:
            theirs, ours = Path(folder, "shell"), Path(folder, "ours")
            script = f'cat "$1" | {mapper} | sort | {reducer} > "$2"'
            shell = seconds(["sh", "-c", script, "sh", file, str(theirs)])
            flags = ["-input", file, "-output", str(ours), "-mapper", mapper, "-reducer", reducer]
            grid = seconds([sys.executable, "-m", "master", "streaming", *flags, "--slots", "2"])
            if not cmp(theirs, ours / "part-00000", shallow=False):
                sys.exit(f"{file}: the outputs differ")
        size = Path(file).stat().st_size / 1e6
        print(f"{arguments.case}, {size:.1f} MB: shell {shell:.2f} s, bitdew {grid:.2f} s")


if __name__ == "__main__":
    main()
