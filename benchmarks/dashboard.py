"""How the dashboard bears a large grid, and what an open page costs a job. Needs Chromium.

python benchmarks/dashboard.py scale | cost | data
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

import fsspec
import psutil

ROOT = Path(__file__).resolve().parents[1]
sys.path[:1] = [str(ROOT), str(ROOT / "tests")]

from support import until  # noqa: E402
from support.browser import chromium, watched_page  # noqa: E402
from support.cluster import Cluster  # noqa: E402
from support.dashboard import dashboard  # noqa: E402
from support.lab import Lab  # noqa: E402

SUMS = "job = Job(map=lambda n: [(n % 4, n)], combine=sum, partitions=1, fan_in=100)"
BUSY = "job = Job(map=lambda n: [(n % 4, sum(range(1_000_000)))], combine=sum)"
FRAMES = """() => {
    window.longest = 0;
    let last = performance.now();
    const frame = () => {
        longest = Math.max(longest, performance.now() - last);
        last = performance.now();
        requestAnimationFrame(frame);
    };
    frame();
}"""
LOADED = """new MutationObserver(() => {
    if (document.querySelector("main[aria-busy=false]")) {
        requestAnimationFrame(() => (window.loaded ??= performance.now()));
    }
}).observe(document, {subtree: true, attributeFilter: ["aria-busy"]})"""


def viewer_seconds(cluster):
    """The CPU time of the browser and `bitdew dashboard`: our descendants but the master's."""
    grid, total = cluster.master.family(), 0.0
    for process in psutil.Process().children(recursive=True):
        if process not in grid:
            total += sum(process.cpu_times()[:4])
    return total


def spent(cluster):
    return Counter(json.loads((cluster.home / "spent").read_text()))


def views(job):
    return {"jobs": "jobs", "hosts": "hosts", "job": f"job/{job}"}


def loads(browser, board, views, when, options):
    """From an empty cache to a drawn view, and then the longest frame under a user's hand."""
    for name, view in views.items():
        with watched_page(browser, f"{board.origin}/icon.svg") as page:
            page.evaluate("token => localStorage.setItem('token', token)", board.token)
            page.add_init_script(LOADED)
            page.goto(f"{board.origin}/#/{view}")
            page.wait_for_selector("main[aria-busy=false]")
            loaded = until(lambda: page.evaluate("window.loaded"))
            assert not page.get_by_role("alert").inner_text()
            page.evaluate(FRAMES)
            buttons = {
                "job": ["Zoom in", "Next hosts", "Show all"],
                "hosts": ["Next hosts", "Speed"],
            }
            for button in buttons.get(name, []):
                page.get_by_role("button", name=button).click()
                page.wait_for_timeout(300)
            page.mouse.wheel(0, 300)
            page.mouse.move(1000, 500, steps=20)
            longest = page.evaluate("longest")
            if options.pictures:
                page.screenshot(path=options.pictures / f"{when}-{name}.png", full_page=True)
            print(f"{when}, {name}: loads in {loaded:.0f} ms; longest frame {longest:.0f} ms")


def shares(cluster, page, board, job, seconds):
    for name, view in views(job).items():
        page.goto(f"{board.origin}/#/{view}")
        page.wait_for_timeout(1500)
        before, viewer, began = spent(cluster), viewer_seconds(cluster), time.monotonic()
        time.sleep(seconds)
        wall = time.monotonic() - began
        calls = (spent(cluster) - before)["calls"] / wall
        viewer = (viewer_seconds(cluster) - viewer) / wall
        state = cluster.status(job).state
        print(f"{state}, {name}: of a core, the master {calls:.1%} and the viewer {viewer:.1%}")


def scale(cluster, browser, options):
    os.environ.update(CROWD=str(options.hosts), CROWD_TASK_SECONDS=str(options.task_seconds))
    cluster.serve(slots=0, program=[sys.executable, ROOT / "benchmarks" / "crowd.py"])
    job = cluster.detach(cluster.job_file(SUMS), "--range", options.tasks, "--chunk-records", 1)

    def reaches(share):
        while (status := cluster.status(job)).certified < share * status.tasks:
            time.sleep(1)
        print(f"{status.certified} certified in {status.runs} runs, {status.seconds:.0f} s")

    with dashboard(cluster.home) as board:
        with watched_page(browser, board.url) as page:
            page.goto(f"{board.origin}/icon.svg")
            reaches(0.1)
            loads(browser, board, views(job), "running", options)
            shares(cluster, page, board, job, options.seconds)
        reaches(1)
        until(lambda: cluster.status(job).state == "done", 300)
        loads(browser, board, views(job), "ended", options)
    print("the master's CPU seconds:", {key: round(s, 2) for key, s in spent(cluster).items()})


def cost(cluster, browser, options):
    """A job that keeps every core busy, in turns with and without its page on the same machine."""
    cluster.serve(slots=os.cpu_count())
    job = cluster.detach(cluster.job_file(BUSY), "--range", 100_000, "--chunk-records", 5)
    rates, viewer = {False: [], True: []}, []
    with dashboard(cluster.home) as board, watched_page(browser, board.url) as page:
        for is_open in [False, True, True, False] * options.rounds:
            page.goto(f"{board.origin}/#/job/{job}" if is_open else f"{board.origin}/icon.svg")
            time.sleep(1)
            first, before = cluster.status(job), viewer_seconds(cluster)
            time.sleep(options.seconds)
            last = cluster.status(job)
            wall = last.seconds - first.seconds
            rates[is_open].append((last.certified - first.certified) / wall)
            viewer += [(viewer_seconds(cluster) - before) / wall / os.cpu_count()] * is_open
    for is_open, found in rates.items():
        each = " ".join(f"{rate:.1f}" for rate in found)
        print(f"page {'open' if is_open else 'shut'}: {median(found):.1f} tasks a second ({each})")
    print(f"the viewer took {median(viewer):.1%} of the machine")


def data(cluster, browser, options):
    """A root with very many files in it, and many names with attributes of their own."""
    cluster.serve(slots=0)
    os.environ["BITDEW_HOME"] = str(cluster.home)
    fsspec.filesystem("bitdew").pipe({f"file-{n}": b"%100d" % n for n in range(options.files)})
    grid, source = cluster.grid, cluster.folder / "source"
    for number in range(options.names):
        source.write_text(str(number))
        grid.put(source, f"name-{number}")
    with dashboard(cluster.home) as board:
        loads(browser, board, {"data": "data"}, "stored", options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=["scale", "cost", "data"])
    parser.add_argument("--hosts", type=int, default=10_000)
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--names", type=int, default=1000)
    parser.add_argument("--task-seconds", type=float, default=5)
    parser.add_argument("--seconds", type=float, default=20, help="of each observation")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pictures", type=Path, help="a folder for screenshots")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    os.environ["PYTHONPATH"] = str(ROOT)
    with (
        tempfile.TemporaryDirectory() as folder,
        Lab() as lab,
        lab.isolated("loopback").entered(),
        chromium() as browser,
    ):
        cluster = Cluster(Path(folder))
        try:
            {"scale": scale, "cost": cost, "data": data}[options.trial](cluster, browser, options)
        finally:
            cluster.master.kill()
        assert "Traceback" not in cluster.master.said(), cluster.master.said()


if __name__ == "__main__":
    main()
