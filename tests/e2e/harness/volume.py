"""A really small file system, which needs no root."""

import os
from pathlib import Path

from tests.support.process import Process


class Volume(Process):
    """A tmpfs on `folder`, for programs that are started with `enter` before their command.

    The test itself sees it at `outside`.
    """

    def __init__(self, folder, size_bytes):
        folder.mkdir()
        script = 'mount -t tmpfs -o size="$1" tmpfs "$2" && echo mounted && exec sleep infinity'
        unshare = ["unshare", "--user", "--map-root-user", "--mount"]
        super().__init__([*unshare, "sh", "-c", script, "sh", str(size_bytes), folder])
        self.folder = folder

    def ready(self):
        return "mounted" in self.logs

    @property
    def enter(self):
        return ["nsenter", "--target", str(self.pid), "--user", "--mount", "--preserve-credentials"]

    @property
    def outside(self):
        return Path(f"/proc/{self.pid}/root{self.folder}")

    def free_bytes(self):
        volume = os.statvfs(self.outside)
        return volume.f_bavail * volume.f_frsize
