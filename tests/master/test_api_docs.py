"""docs/api.md has a row for each of the master's routes, and for nothing else."""

import ast
import re

from support import ROOT


def routes():
    for path in (ROOT / "master").rglob("*.py"):
        source = path.read_text()
        for node in ast.walk(ast.parse(source if "@route(" in source else "")):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "route":
                method, pattern, role = node.args
                yield method.value, pattern.value, role.attr.lower()


def test_every_route_is_documented_with_who_may_call_it():
    rows = re.findall(r"^\| `(\w+) (/\S*)` \| (\w+) \|", (ROOT / "docs/api.md").read_text(), re.M)
    documented = {(method, re.sub("[A-Z]+", "*", path), who) for method, path, who in rows}
    assert documented
    assert set(routes()) == documented
