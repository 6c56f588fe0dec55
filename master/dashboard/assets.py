"""The page's files."""

from pathlib import Path

_FOLDER = Path(__file__).with_name("page")
TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}
# No markup can be made from a string, nothing is loaded that the policy does not name.
POLICY = (
    "default-src 'none'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
)


def read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")


def names() -> list[str]:
    found = (path for path in _FOLDER.rglob("*") if path.suffix in TYPES)
    return [path.relative_to(_FOLDER).as_posix() for path in found]
