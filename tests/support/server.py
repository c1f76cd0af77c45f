"""The real stepscoped, as a child process."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from tests.support.paths import built
from tests.support.process import Process

_SERVING = re.compile(r"msg=serving\b.*?\baddress=(\S+) http_address=(\S+)\s")


class Server(Process):
    """`with Server("--fold-after", "50ms", store=folder) as server: Client(server.address)`.

    A `store`, `listen` or `http_listen` of None leaves that flag out. A restart keeps the ports
    that the first start picked.
    """

    def __init__(
        self,
        *flags: str | Path,
        store: str | Path | None = "memory",
        listen: str | None = "127.0.0.1:0",
        http_listen: str | None = "127.0.0.1:0",
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        program: Path | None = None,
    ) -> None:
        # tools/test-sanitizers names its own build.
        program = program or Path(os.getenv("STEPSCOPE_TEST_SERVER") or built("service/stepscoped"))
        command = [program, *flags]
        if store is not None:
            command += ["--store", store]
        if listen is not None:
            command += ["--listen", listen]
        if http_listen is not None:
            command += ["--http-listen", http_listen]
        super().__init__(command, {**os.environ, **(env or {})}, cwd)
        self.address = ""
        self.http_address = ""

    def ready(self) -> bool:
        serving = _SERVING.search(self.logs)
        if not serving:
            return False
        self.address, self.http_address = serving.groups()
        for flag, address in (("--listen", self.address), ("--http-listen", self.http_address)):
            if flag in self.command:
                self.command[self.command.index(flag) + 1] = address
        return True

    def peak_resident_bytes(self) -> int:
        return self._status_bytes("VmHWM")

    def resident_bytes(self) -> int:
        return self._status_bytes("VmRSS")

    def _status_bytes(self, name: str) -> int:
        size = re.search(rf"{name}:\s*(\d+) kB", Path(f"/proc/{self.pid}/status").read_text())
        assert size
        return int(size[1]) * 1024
