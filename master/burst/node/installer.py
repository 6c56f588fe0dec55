"""Installs the master's version on a node, then becomes its agent.

This is `__main__` of the archive that `master.burst.software` packs. Its arguments are the agent's.
"""

import compileall
import io
import json
import os
import pwd
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path
from typing import Any

from master.burst.node.watchdog import download

UV = "bin/uv"  # beside its package, where that looks for it


def become(user: str, folder: Path) -> None:
    account = pwd.getpwnam(user)
    for path in folder, *folder.iterdir():
        os.chown(path, account.pw_uid, account.pw_gid)
    os.setgroups([])
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    os.environ.update(HOME=str(folder), USER=user, LOGNAME=user)


class Environment:
    def __init__(self, root: Path, software: zipfile.ZipFile) -> None:
        venv.create(root, clear=True, symlinks=True)
        self._root = root
        self.python = str(root / "bin" / "python")
        places = {"base": str(root), "platbase": str(root)}
        self.packages = Path(sysconfig.get_path("purelib", "venv", places))
        software.extractall(self.packages, [n for n in software.namelist() if "/" in n])

    def works(self) -> bool:
        trial = "import volunteer.cli, volunteer.agent, volunteer.connection, bitdew.jobs.worker"
        return not subprocess.run([self.python, "-I", "-c", trial], capture_output=True).returncode

    def pip_install(self, requirements: list[str], pins: list[str], options: list[str]) -> None:
        constraints = self._root / "pins.txt"
        constraints.write_text("\n".join(pins))
        subprocess.run([sys.executable, "-I", "-m", "venv", self._root], check=True)  # adds pip
        pip = [self.python, "-I", "-m", "pip", "install", "--quiet", "--no-input", "--no-cache-dir"]
        pip += ["--disable-pip-version-check", "--constraint", str(constraints)]
        subprocess.run([*pip, *options, "--", *requirements], check=True)


def install(node: Any, folder: Path) -> str:
    """The agent's interpreter."""
    software = zipfile.ZipFile(folder / "software.zip")
    manifest = json.loads(software.read("manifest.json"))
    if sys.version_info < tuple(manifest["python"]):
        needed = ".".join(map(str, manifest["python"]))
        sys.exit(f"{sys.executable} is older than Python {needed}: set this site's key `python`")
    environment, wanted = Environment(folder / "env", software), node["packages"]
    alike = manifest["abi"] == sysconfig.get_config_var("EXT_SUFFIX")
    if alike:
        zipfile.ZipFile(io.BytesIO(download(node, "libraries"))).extractall(environment.packages)
    # One ABI is not enough where the master's libraries need a newer libc, or its own system's.
    if alike and environment.works():
        (environment.packages / UV).chmod(0o755)
    else:
        environment = Environment(folder / "env", software)
        wanted = manifest["requirements"] + wanted
    if wanted:
        environment.pip_install(wanted, manifest["pins"], node["pip_options"])
    # Jobs may also import what the site's interpreter has, but ours comes first.
    theirs = [path for path in sys.path if Path(path).name in ("site-packages", "dist-packages")]
    (environment.packages / "site-libraries.pth").write_text("\n".join(theirs))
    compileall.compile_dir(environment.packages / "bitdew", quiet=2)  # a sandbox cannot
    return environment.python


def main() -> None:
    folder = Path(os.environ["BITDEW_NODE"])
    node = json.loads((folder / "node.json").read_text())
    (folder / "node.json").unlink()
    if node["user"]:
        become(node["user"], folder)
    for name in "PYTHONPATH", "PYTHONHOME":
        os.environ.pop(name, None)
    try:
        python = install(node, folder)
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.cmd[3]} failed: see this site's keys `packages` and `pip_options`")
    os.execv(python, [python, "-I", "-m", "volunteer", *sys.argv[1:]])


if __name__ == "__main__":
    main()
