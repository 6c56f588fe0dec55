"""Errors that a host's sandbox or memory limit caused, and that only look like the job's own.

Another host would not have them. A record that was skipped for one would be missing from the
result, and would cost this host's owner a vote.
"""

import re

from certify.receipts import Outcome

# Threads' stacks count toward the memory limit.
_STARVED = re.compile(r"^RuntimeError: can't start new thread$", re.MULTILINE)
_REFUSED = re.compile(
    r"^(PermissionError: \[|OSError: \[Errno 30\]|(psutil\.)?AccessDenied: )", re.MULTILINE
)
# What is outside the sandbox may also seem not to exist.
_UNSEEN = re.compile(r"^(FileNotFoundError: |socket\.gaierror: |.*URLError: )", re.MULTILINE)
_HINT = (
    "(This ran in a sandbox, which has no network, and no files but the task's own folder and the "
    "job's side files. See docs/sandbox.md.)"
)


def starvation(outcome: Outcome) -> str:
    errors = outcome.failure, *(why for _, why in outcome.skipped)
    return next((found[0] for found in map(_STARVED.search, errors) if found), "")


def refused_record(outcome: Outcome) -> str:
    refused = (f"{where}: {why}" for where, why in outcome.skipped if _REFUSED.match(why))
    return next(refused, "")


def with_hint(failure: str) -> str:
    suspicious = _REFUSED.search(failure) or _UNSEEN.search(failure)
    return f"{failure}\n{_HINT}" if suspicious else failure
