"""A real `bitdew dashboard`, and calls to it as its page makes them."""

import contextlib
import os
import subprocess

import requests

from support.cluster import BITDEW

MARKUP = "</script><img src=x onerror=alert(1)>"


class Dashboard:
    def __init__(self, url):
        self.url = url
        self.origin, self.token = url.split("/#token=")

    def request(self, method, path, **options):
        headers = {"Authorization": f"Bearer {self.token}"} | options.pop("headers", {})
        return requests.request(method, self.origin + path, headers=headers, timeout=100, **options)

    def call(self, method, path, body=None):
        response = self.request(method, f"/api{path}", json=body)
        assert response.ok, response.text
        return response.json()

    def refusal(self, method, path, body=None):
        response = self.request(method, f"/api{path}", json=body)
        assert response.status_code == 400, response.text
        return response.json()["error"]


@contextlib.contextmanager
def dashboard(home, options=("--no-browser",), **env):
    with subprocess.Popen(
        [*BITDEW, "dashboard", *options],
        env=os.environ | {"BITDEW_HOME": str(home)} | env,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            url = process.stdout.readline().strip()
            assert url, process.stderr.read()
            board = Dashboard(url)
            board.process = process
            yield board
        finally:
            process.terminate()
        assert "Traceback" not in (said := process.stderr.read()), said
