"""Measures what an idle agent, with all that it runs, takes under the default policy.

It first runs a job, so that nothing that a job leaves behind is missed. Linux only.
PSS depends on what else shares the agent's libraries, and RSS is its upper bound.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

BITDEW = [sys.executable, "-m", "master"]
VOLUNTEER = [sys.executable, "-m", "volunteer"]
ROOT = Path(__file__).resolve().parents[1]
SETTLING_SECONDS = 15
COOLING_SECONDS = 35  # warm task processes are ended after 30


def say(*argv: object) -> str:
    return subprocess.run(list(map(str, argv)), check=True, capture_output=True, text=True).stdout


def start(stack: ExitStack, *argv: object) -> "subprocess.Popen[bytes]":
    process = subprocess.Popen(list(map(str, argv)), stderr=subprocess.DEVNULL)
    stack.enter_context(process)
    stack.callback(process.terminate)
    return process


def cpu_seconds(family: list[psutil.Process]) -> float:
    """From the scheduler's own count, in nanoseconds: clock ticks would miss short wakings."""
    threads = [path for p in family for path in Path(f"/proc/{p.pid}/task").glob("*/schedstat")]
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def measure(label: str, agent: psutil.Process, seconds: float) -> None:
    family = [agent, *agent.children(recursive=True)]
    before = cpu_seconds(family)
    time.sleep(seconds)
    share = (cpu_seconds(family) - before) / seconds
    memory = [process.memory_full_info() for process in family]
    pss, rss = sum(m.pss for m in memory) / 1e6, sum(m.rss for m in memory) / 1e6
    written = sum(area.anonymous for p in family for area in p.memory_maps()) / 1e6
    status = json.loads(say(*VOLUNTEER, "status", "--json"))
    print(
        f"{label}: {status['reason'] or status['state']}; {len(family)} process(es), "
        f"PSS {pss:.1f} MB, RSS {rss:.1f} MB, anonymous {written:.1f} MB, {share:.3%} of a core"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="for each measurement")
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        os.environ.update(BITDEW_HOME=f"{folder}/master", BITDEW_VOLUNTEER_HOME=f"{folder}/agent")
        os.environ["BITDEW_TASK_NICENESS"] = "0"  # or the job takes minutes on a busy machine
        master = start(stack, *BITDEW, "serve", "--listen", "127.0.0.1:0", "--slots", 0)
        while not Path(folder, "master", "operator.json").exists():
            if master.poll() is not None:
                sys.exit("the master did not start")
            time.sleep(0.1)
        say(*VOLUNTEER, "join", say(*BITDEW, "invite", "ada", "--trusted"))
        agent = psutil.Process(start(stack, *VOLUNTEER, "run").pid)
        time.sleep(SETTLING_SECONDS)
        measure("after its start", agent, seconds)
        say(*VOLUNTEER, "resume", "--always")
        say(*BITDEW, "submit", ROOT / "examples" / "wordcount.py", ROOT / "README.md")
        say(*VOLUNTEER, "resume")
        time.sleep(COOLING_SECONDS)
        measure("after a job", agent, seconds)


if __name__ == "__main__":
    main()
