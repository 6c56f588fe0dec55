"""Requests and bytes sent for each HTTP status, from Apache access logs."""

import re

from bitdew import Job, task

STATUS_AND_SIZE = re.compile(r'" (\d{3}) (\d+|-)')


def request(line):
    if found := STATUS_AND_SIZE.search(line):
        status, size = found.groups()
        yield int(status), (1, 0 if size == "-" else int(size))
    else:
        task.count("lines that are not requests")


def totals(values):
    return tuple(map(sum, zip(*values, strict=True)))


job = Job(map=request, combine=totals, sort=True)
