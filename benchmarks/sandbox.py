"""Times the yardstick's workloads in each Linux sandbox and without one, in one run. Needs root."""

import argparse
import statistics
import sys

from compare import IDEAL_SECONDS, PEER, WITH_POOL, Report, measure, median, parse_options

KINDS = {
    "none": ("BENCHMARK_SANDBOX=off",),
    "bubblewrap": ("BENCHMARK_SANDBOX=on", "BITDEW_SANDBOX=bubblewrap"),
    "landlock": ("BENCHMARK_SANDBOX=on", "BITDEW_SANDBOX=landlock"),
}


def compare(workload: str, options: argparse.Namespace) -> str:
    """The kinds take turns, and each ratio is of neighbours in time, since machines drift."""
    names, extra = list(KINDS), ["--alt"] if options.vote else []
    reports: dict[str, list[Report]] = {name: [] for name in names}
    for turn in range(options.repeat):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            report = measure(PEER, workload, options, *extra, env=KINDS[name])
            if report["error"]:
                return f"failed with {name}: {report['error']}"
            reports[name].append(report)
    if len({report["checksum"] for some in reports.values() for report in some}) > 1:
        sys.exit(f"{workload}: the results differ")
    bare = reports.pop("none")
    line = f"{median(bare, 'job_s'):6.2f} s"
    for name, some in reports.items():
        ratios = [ours["job_s"] / base["job_s"] for ours, base in zip(some, bare, strict=True)]
        line += f"   {name} {statistics.median(ratios):.3f}x ({min(ratios):.2f}-{max(ratios):.2f})"
    return line


def main() -> None:
    options = parse_options(__doc__, repeat=9)
    workloads = options.workloads or (["calm"] if options.vote else [*WITH_POOL, "calm"])
    if unfit := set(workloads) - {*IDEAL_SECONDS, *(() if options.vote else WITH_POOL)}:
        sys.exit(f"cannot be timed this way: {', '.join(sorted(unfit))}")
    for workload in workloads:
        print(f"{workload:17}{compare(workload, options)}", flush=True)


if __name__ == "__main__":
    main()
