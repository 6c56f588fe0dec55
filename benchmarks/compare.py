"""Times bitdew beside multiprocessing.Pool on the yardstick's workloads, in one run. Needs root."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

PEER = Path(__file__).resolve().with_name("peer.py")
WITH_POOL = ("wordcount-record", "wordcount-chunk", "sort", "tiny")
OWN_COMBINER = "wordcount-own"  # wordcount-record, with a combiner that is not `sum` itself
# For 160 runs of 0.5 s and, with voting, for 320.
IDEAL_SECONDS = {"calm": (10, 20), "lagger": (13.5, 26.5), "sleep": (12.5, 26), "churn": (10, 20)}
WORKLOADS = (OWN_COMBINER, *WITH_POOL, "idle", *IDEAL_SECONDS)

Report = dict[str, Any]


def measure(
    script: Path, workload: str, options: argparse.Namespace, *extra: str, env: tuple[str, ...] = ()
) -> Report:
    env += (f"PYTHONPATH={PEER.parents[1]}{os.pathsep}{options.yardstick}",)
    command = [options.yardstick / "isolated.sh", "env", *env, sys.executable, script, workload]
    done = subprocess.run(
        [*command, "--data", options.data, *extra], capture_output=True, text=True, cwd=options.data
    )
    if not done.stdout:
        sys.exit(done.stderr)
    report: Report = json.loads(done.stdout)
    if backups := re.search(r"^backups: (.*)", done.stderr, re.MULTILINE):
        report["backups"] = float(backups[1])
    return report


def median(reports: list[Report], field: str) -> float:
    return float(statistics.median(report[field] for report in reports))


def compare(workload: str, options: argparse.Namespace) -> str:
    ours, pools = [], []
    env = ("BENCHMARK_OWN_COMBINER=1",) if workload == OWN_COMBINER else ()
    workload = "wordcount-record" if env else workload
    same_generator = ["--alt"] if workload == "wordcount-record" else []
    for _ in range(options.repeat):
        ours.append(measure(PEER, workload, options, *(["--alt"] if options.vote else []), env=env))
        if workload in WITH_POOL:
            pools.append(measure(options.yardstick / "pool.py", workload, options, *same_generator))
    if errors := [report["error"] for report in ours + pools if report["error"]]:
        return f"failed: {errors[0]}"
    if len({report["checksum"] for report in ours + pools}) > 1:
        sys.exit(f"{workload}: the results differ")
    if workload == "idle":
        worker, rest = median(ours, "worker_mb"), median(ours, "coordinator_mb")
        return f"{worker:.0f} MB a worker, {rest:.0f} MB for master and client"
    seconds = median(ours, "job_s")
    name, base = (
        ("Pool", median(pools, "job_s"))
        if pools
        else ("ideal", IDEAL_SECONDS[workload][options.vote])
    )
    line = f"{seconds:6.2f} s   {name:5} {base:6.2f} s   {seconds / base:5.2f}x"
    if "backups" in ours[0]:
        line += f"   {median(ours, 'backups'):.1%} of the runs were backups"
    if workload == "tiny":
        latency, start = median(ours, "latency_ms"), median(ours, "startup_s")
        line += f"   round trip {latency:.1f} ms, start {start:.2f} s"
    return line


def parse_options(description: str | None, repeat: int) -> argparse.Namespace:
    """Also makes the inputs, if they are missing."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument(
        "--data", type=Path, required=True, help="where the inputs are made and kept"
    )
    parser.add_argument("--yardstick", type=Path, default=PEER.parents[2] / "shared" / "yardstick")
    parser.add_argument("--repeat", type=int, default=repeat)
    parser.add_argument("--vote", action="store_true", help="run on untrusted hosts, with voting")
    options = parser.parse_args()
    options.data, options.yardstick = options.data.resolve(), options.yardstick.resolve()
    if not (options.data / "lines.txt").exists():
        subprocess.run([sys.executable, options.yardstick / "inputs.py", options.data], check=True)
    print(f"{os.cpu_count()} cores, median of {options.repeat}")
    return options


def main() -> None:
    options = parse_options(__doc__, repeat=3)
    for workload in options.workloads or WORKLOADS:
        print(f"{workload:17}{compare(workload, options)}", flush=True)


if __name__ == "__main__":
    main()
