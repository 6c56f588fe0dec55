import os

import pytest

from support.wheels import serve_index


@pytest.fixture(autouse=True)
def shelf(tmp_path, monkeypatch):
    """The folder that `index` serves. No other index is known to uv or to agents."""
    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)
    (folder := tmp_path / "shelf").mkdir()
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("UV_NO_CACHE", "1")
    monkeypatch.setenv("UV_DEFAULT_INDEX", (tmp_path / "no-index").as_uri())
    monkeypatch.setenv("BITDEW_INDEX", "none")
    monkeypatch.setenv("BITDEW_CACHE", str(tmp_path / "cache"))
    return folder


@pytest.fixture
def index(shelf, monkeypatch):
    with serve_index(shelf) as server:
        monkeypatch.setenv("UV_DEFAULT_INDEX", server.url)
        yield server
