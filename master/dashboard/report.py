"""A job's page as one file, which needs neither a master nor a network."""

import json
import posixpath
import re
from base64 import b64encode
from hashlib import sha256
from html import escape

import msgspec

from bitdew.client.api import Api
from bitdew.wire.timelines import MOST_LANES, Timeline
from master.dashboard import assets

_IMPORT = re.compile(r'(?<=from ")\.[^"]+')
_STYLES = "vendor/uPlot.min.css", "theme.css", "layout.css", "charts.css"


def fetch(api: Api, job: str) -> Timeline:
    return api.call("GET", f"/jobs/{job}/timeline?limit={MOST_LANES}", Timeline)


def render(timeline: Timeline) -> bytes:
    modules: dict[str, str] = {}
    _gather("report.js", modules)
    imports = json.dumps({"imports": modules})
    library = (
        f"/* {assets.read('vendor/uPlot.LICENSE')} */{assets.read('vendor/uPlot.iife.min.js')}"
    )
    start, style = 'import "report.js";', "\n".join(map(assets.read, _STYLES))
    scripts = " ".join(map(_hash, (imports, library, start)))
    data = msgspec.json.encode(timeline).decode().replace("<", "\\u003c")
    status = timeline.status
    title = f"{status.name}: job {status.id} is {status.state}"
    plain = [title, *timeline.notes, status.error or "", "The timeline needs JavaScript."]
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
  content="{assets.POLICY}; script-src {scripts} data:; style-src {_hash(style)}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<style>{style}</style>
<main><noscript>{"".join(f"<p>{escape(line)}</p>" for line in plain)}</noscript></main>
<script type="application/json" id="timeline">{data}</script>
<script>{library}</script>
<script type="importmap">{imports}</script>
<script type="module">{start}</script>
</html>
""".encode()


def _gather(name: str, modules: dict[str, str]) -> None:
    """A module and all that it imports, each as an address that holds its text."""

    def resolve(found: re.Match[str]) -> str:
        imported = posixpath.normpath(posixpath.join(posixpath.dirname(name), found[0]))
        _gather(imported, modules)
        return imported

    if name not in modules:
        source = _IMPORT.sub(resolve, assets.read(name)).encode()
        modules[name] = f"data:text/javascript;base64,{b64encode(source).decode()}"


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
