"""Stands in for a host that has nothing of the build, to try the archive and the wheel on."""

import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

from tests.support.paths import ROOT
from tests.support.process import Process

STATUS = ROOT / "tests/deploy/status.txt"
PROGRAMS = ["client/cli/stepscope", "service/stepscoped"]
BUILD_CACHE = Path(sys.prefix).parent
NOBODY = 65534
GLIBC = {"ld-linux-x86-64", "libc", "libdl", "libm", "libpthread", "libresolv", "librt"}


def output(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def stranger():
    """What goes before a command to run it as another user, with an empty build cache."""
    hide = ["sh", "-c", 'mount -t tmpfs empty "$0" && exec "$@"', BUILD_CACHE]
    if os.geteuid() == 0:
        become = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        return ["unshare", "--mount", *hide, *become]
    prefix = ["unshare", "--map-root-user", "--mount", *hide]
    if subprocess.run([*prefix, "true"], check=False).returncode == 0:
        return prefix
    warnings.warn("without user namespaces, the build cache stays within reach", stacklevel=1)
    return []


def newest_glibc(files):
    """The newest version of glibc that any of these ELF files asks for."""
    names = re.findall(r"Name: GLIBC_(\S+)", output("readelf", "--version-info", *files))
    # A name that is no number, such as ABI_DT_RELR, is a need too, and raises.
    return max(tuple(map(int, name.split("."))) for name in names)


class Server(Process):
    def ready(self):
        return "msg=serving" in self.logs

    def logged(self, key):
        return re.search(rf" {key}=(\S+)", self.logs)[1]

    def libraries(self):
        maps = Path(f"/proc/{self.pid}/maps").read_text()
        return {Path(path) for path in re.findall(r" (/.*\.so[.\d]*)$", maps, re.MULTILINE)}

    def libraries_outside(self, folder):
        """Their names, other than those of glibc and its name service modules."""
        paths = (path for path in self.libraries() if not path.is_relative_to(folder))
        names = {path.name.split(".")[0] for path in paths}
        return {name for name in names if not name.startswith("libnss_")} - GLIBC
