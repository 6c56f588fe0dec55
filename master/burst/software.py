"""Packs the code that this master runs for its nodes, from a wheel's files or a checkout alike."""

import io
import json
import re
import sysconfig
import zipfile
from importlib import metadata, util
from pathlib import Path

from uv import find_uv_bin

from bitdew.environments.installed import dependencies
from master.burst.node import installer, watchdog

_AGENT_PACKAGES = ("bitdew", "certify", "volunteer")


def own_code() -> bytes:
    """An archive that Python can run: the installer, and the packages that it installs."""
    ours, packed = metadata.distribution("bitdew"), io.BytesIO()
    manifest = {
        "python": [int(part) for part in re.findall(r"\d+", ours.metadata["Requires-Python"])],
        "abi": sysconfig.get_config_var("EXT_SUFFIX"),
        "requirements": [line for line in ours.requires or [] if "extra ==" not in line],
        "pins": [f"{name}=={found.version}" for name, found in dependencies().items()],
    }
    with _archive(packed) as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
        archive.write(installer.__file__, "__main__.py")
        archive.write(watchdog.__file__, "master/burst/node/watchdog.py")
        for package in "master", "master/burst", "master/burst/node":
            archive.writestr(f"{package}/__init__.py", "")
        for name in "METADATA", "entry_points.txt":
            archive.writestr(f"bitdew-{ours.version}.dist-info/{name}", ours.read_text(name) or "")
        for package in _AGENT_PACKAGES:
            spec = util.find_spec(package)
            assert spec and spec.origin
            root = Path(spec.origin).parent
            for path in sorted(root.rglob("*")):
                if path.is_file() and "__pycache__" not in path.parts:
                    archive.write(path, path.relative_to(root.parent))
    return packed.getvalue()


def libraries() -> bytes:
    """The dependencies as they are installed here, for nodes of the same platform."""
    packed = io.BytesIO()
    with _archive(packed) as archive:
        files = {
            file: Path(file.locate())
            for found in dependencies().values()
            for file in found.files or []
            # direct_url.json may hold the login of a private index.
            if not {"..", "__pycache__", "test", "tests", "direct_url.json"} & set(file.parts)
        }
        for file, path in files.items():
            if path.is_file() and not file.is_absolute():
                archive.write(path, str(file))
        archive.write(find_uv_bin(), installer.UV)
    return packed.getvalue()


def _archive(file: io.BytesIO) -> zipfile.ZipFile:
    return zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False)
