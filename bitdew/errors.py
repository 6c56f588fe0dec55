"""Errors whose message is all that a user needs to see."""

import re

# Also those that break a line, or make the rest of it read from right to left.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class BitdewError(Exception):
    """Something that the user can mend, said in one line."""


class JobFailed(BitdewError):
    """A job failed or was cancelled. The message holds the user's traceback, if there is one."""


class Unreachable(BitdewError):
    """The master did not answer."""


def printable(text: str) -> str:
    """Another machine's text, without the control codes that would drive a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """Printable, and unable to pass for further lines or columns."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    kept = (limit - 5) // 2
    return f"{text[:kept]} ... {text[-kept:]}"
