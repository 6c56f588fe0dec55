"""Runs the examples' scripts."""

import sys

from support import EXAMPLES
from support.cluster import command


def script(name, *arguments, **options):
    return command([sys.executable, EXAMPLES / name, *arguments], **options)


def is_picture(path):
    return path.read_bytes().startswith(b"\x89PNG")
