"""Debian's Chromium, with pages that fail a test by any error, dialog or foreign request."""

import contextlib
import shutil
from urllib.parse import urlsplit

import pytest


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@contextlib.contextmanager
def watched_page(browser, url, **options):
    faults = []

    def requested(request):
        if urlsplit(request.url)[:2] != urlsplit(url)[:2] and not request.url.startswith("data:"):
            faults.append(f"a request for {request.url}")

    def logged(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    def asked(dialog):
        if dialog.type != "confirm":
            faults.append(f"a dialog: {dialog.message}")
        dialog.accept()

    with browser.new_context(**options) as context:
        page = context.new_page()
        page.set_default_timeout(90_000)
        page.on("pageerror", lambda error: faults.append(error.stack or error.message))
        page.on("console", logged)
        page.on("request", requested)
        page.on("dialog", asked)
        page.goto(url)
        try:
            yield page
        finally:
            assert not faults, faults
