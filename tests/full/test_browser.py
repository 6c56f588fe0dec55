"""The dashboard and its reports in real Chromium, in a network with nothing but loopback."""

import json
import sys
from collections import Counter

import fsspec
import pytest

from support import ROOT, until
from support.browser import chromium, watched_page
from support.dashboard import MARKUP, dashboard
from support.loopback import loopback  # noqa: F401

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("loopback"), pytest.mark.timeout(400)]

WORDS = """
import os, time

def words(line):
    while line.startswith("late") and not os.path.exists(task.params["gate"]):
        open(f"{task.params['gate']}-{os.environ.get('WHO')}", "w").close()
        time.sleep(0.02)
    for word in line.split():
        yield word, 1

job = Job(map=words, combine=sum, fan_in=4, partitions=2)
"""
NASTY = f"""
def fail(number):
    print({MARKUP!r})
    raise ValueError({MARKUP!r})

job = Job(map=fail)
"""


@pytest.fixture
def browser(loopback):  # noqa: F811
    with chromium() as started:
        yield started


def submit(page, job, **fields):
    page.get_by_role("link", name="Jobs").click()
    page.get_by_role("link", name="Submit a job").click()
    page.get_by_label("Job file").set_input_files(job)
    page.get_by_text("More options").click()
    for name, value in fields.items():
        field = page.get_by_label(name.replace("_", " "))
        (field.set_input_files if name.endswith("files") else field.fill)(value)
    page.get_by_role("button", name="Submit").click()


def shows(page, selector, text):
    page.locator(selector).get_by_text(text, exact=True).first.wait_for()


def saved(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return download.value.path()


def first_run(page):
    """What the timeline tells someone who has only a keyboard."""
    chart = page.get_by_role("application")
    chart.press("ArrowRight")
    return chart.locator(".tip").inner_text()


def test_a_job_from_the_page_survives_a_killed_host_and_a_liar(cluster, browser):
    cluster.serve(slots=0)
    victim = cluster.volunteer("victim", "--env", "WHO=victim")
    cluster.volunteer("liar", program=[sys.executable, ROOT / "tests/support/liar.py"])
    lines = [f"{'late' if n >= 12 else 'early'} w{n % 5} x{n % 3} y{n} z" for n in range(24)]
    text, gate = cluster.folder / "words.txt", cluster.folder / "gate"
    text.write_text("\n".join(lines))
    with dashboard(cluster.home) as board, watched_page(browser, board.url) as page:
        shows(page, "main", "No jobs yet")
        assert board.token not in page.url
        assert not page.context.cookies()
        job = cluster.job_file(WORDS)
        submit(page, job, Input_files=text, Chunk_records="1", Parameters=f"gate={gate}")
        shows(page, "h1", "job.py")
        until((cluster.folder / "gate-victim").exists)
        victim.kill()
        shows(page, ".legend", "lost")
        gate.touch()
        for owner in "ann", "bob", "cy":
            cluster.volunteer(owner)
        cluster.volunteer("judge", trusted=True)
        shows(page, ".pill", "done")
        for mark in "refuted", "trusted ruling", "lost", "check of a map":
            shows(page, ".legend", mark)
        assert "liar/" in first_run(page)
        output = saved(page, "Download result").read_text().splitlines()
        assert dict(map(json.loads, output)) == Counter(" ".join(lines).split())
        assert saved(page, "Certificate").stat().st_size

        report = cluster.folder / "report.html"
        report.write_bytes(saved(page, "Report").read_bytes())
        page.get_by_role("link", name="Hosts").click()
        page.get_by_label("Search hosts").fill("victim")
        shows(page, "[aria-label=Machines]", "the connection was lost")
        shows(page, "[aria-label=Credit]", "refuted")
    with watched_page(browser, report.as_uri(), offline=True) as page:
        shows(page, ".legend", "refuted")
        page.get_by_text("wrong results came from: liar").wait_for()
        page.get_by_label("Search hosts").fill("victim")
        until(lambda: "victim/" in first_run(page))


def test_strangers_words_stay_text_in_every_view(cluster, browser):
    cluster.serve(slots=0)
    with dashboard(cluster.home) as board, watched_page(browser, board.url) as page:
        page.get_by_role("link", name="Hosts").click()
        page.get_by_role("link", name="Make an invite").click()
        page.get_by_label("Owner").fill(MARKUP)
        page.get_by_role("button", name="Make the invite").click()
        cluster.join(page.locator("pre").inner_text().split()[-1], "joined")
        cluster.volunteer(MARKUP.replace("/", ""), trusted=True)
        job = cluster.job_file(NASTY, "<img src=x>.py")
        cluster.bitdew("put", job, "images")

        submit(page, job, Range="1", Deadline=MARKUP)
        page.locator("pre").get_by_text(MARKUP.lower()).wait_for()
        page.get_by_label("Deadline").clear()
        page.get_by_role("button", name="Submit").click()
        shows(page, ".pill", "failed")
        page.locator("pre").get_by_text(f"ValueError: {MARKUP}").wait_for()
        assert "<img src=x onerror=alert(1)>" in first_run(page)
        page.get_by_text("Logs").click()
        shows(page, ".logs", MARKUP)
        report = cluster.folder / "report.html"
        report.write_bytes(saved(page, "Report").read_bytes())
        for view, text in [("Jobs", job.name), ("Hosts", MARKUP), ("Data", "images")]:
            assert not page.locator("main img").count()
            page.get_by_role("link", name=view).click()
            shows(page, "main", text)
        page.get_by_role("link", name="Jobs").click()
        shows(page, "table", f"ValueError: {MARKUP}")
    with watched_page(browser, report.as_uri(), offline=True) as page:
        shows(page, "h1", job.name)
        assert "<img src=x onerror=alert(1)>" in first_run(page)
        assert not page.locator("img").count()


def test_an_executor_and_stored_data_and_a_deadline_are_shown(cluster, browser):
    config = cluster.folder / "burst.toml"
    site = 'provider = "local"\nsandbox = false\nprice_per_hour = 3.6\nslots = 4\nmax_nodes = 1'
    config.write_text(f"budget = 5\n[sites.lab]\n{site}\nidle_seconds = 0")
    cluster.serve("--burst", config)
    holder = cluster.volunteer("holder")
    cluster.grid.put(config, "deep/kept", replica=1)
    fsspec.filesystem("bitdew", skip_instance_cache=True).pipe({"a": b"12", "deep/b": b"345"})
    with dashboard(cluster.home) as board, watched_page(browser, board.url) as page:
        with cluster.grid.executor() as executor:
            assert executor.submit(pow, 2, 10).result() == 1024
            page.locator("td a").click()
            page.get_by_text("An executor's calls are not recorded").wait_for()
        page.get_by_role("link", name="Data").click()
        page.locator("tr", has_text="Everything else").get_by_text("5 B").wait_for()
        page.locator("tr", has_text="deep/kept").get_by_text("healthy").wait_for()
        holder.kill()
        shows(page, "table", "short")
        shows(page, "table", "0 of 1")

        naps = cluster.job_file("import time\njob = Job(map=lambda n: time.sleep(5))")
        goal = "--deadline", "5m", "--task-time", "5s"  # so tight that renting cannot wait
        job = cluster.detach(naps, "--range", 270, "--chunk-records", 1, *goal)
        page.get_by_role("link", name="Bursting").click()
        shows(page, "[aria-label=Nodes]", "lab")
        shows(page, ".legend", "5 min")
        shows(page, ".tiles", "of 5.00")
        cluster.bitdew("cancel", job)
        shows(page, "[aria-label=Nodes]", "stopped")


def test_a_job_is_cancelled_and_every_view_fits_a_phone_and_trouble_is_told(cluster, browser):
    master = cluster.serve(slots=0)
    job = cluster.detach(cluster.job_file(NASTY, "long" * 40 + ".py"), "--range", 1)
    phone = {"viewport": {"width": 360, "height": 640}}
    with dashboard(cluster.home) as board, watched_page(browser, board.url, **phone) as page:
        for view in "hosts", "data", "bursting", "submit", "invite", "jobs", f"job/{job}":
            page.goto(f"{board.origin}/#/{view}")
            page.reload()
            page.locator("main[aria-busy=false] h1").wait_for()
            assert page.evaluate("document.documentElement.scrollWidth") == 360, view
        shows(page, "main", "waiting for a host to come online")
        page.get_by_role("button", name="Cancel job").click()
        shows(page, ".pill", "cancelled")
        assert cluster.status(job).state == "cancelled"

        master.kill()
        page.get_by_role("link", name="Jobs").click()
        page.get_by_role("alert").get_by_text("cannot reach the master").wait_for()
        cluster.serve(slots=0)
        shows(page, "table", "cancelled")
        with watched_page(browser, f"{board.origin}/") as stranger:
            stranger.get_by_role("alert").get_by_text("open the link").wait_for()
