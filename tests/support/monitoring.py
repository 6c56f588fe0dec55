"""Asks a master what a load balancer or a scraper would."""

import http.client
import json
import ssl
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families


def https(cluster, path, token=None, method="GET"):
    """The status and the body."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with closing(http.client.HTTPSConnection(*cluster.login.address, context=context)) as client:
        client.request(method, path, headers={"Authorization": f"Bearer {token}"} if token else {})
        response = client.getresponse()
        return response.status, response.read().decode(errors="replace")


def samples(text):
    """Values by name and the labels' values."""
    families = text_string_to_metric_families(text)
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def findings(done):
    """What a doctor printed with --json, by check."""
    answer = json.loads(done.stdout)
    assert done.returncode == (not answer["ok"]), done.errors
    assert all(f["remedy"] for f in answer["checks"] if f["verdict"] in ("warn", "fail"))
    return {finding["check"]: finding for finding in answer["checks"]}
