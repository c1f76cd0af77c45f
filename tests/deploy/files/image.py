"""What deploy/Dockerfile makes of the archive."""

import json
import shlex

from tests.deploy.files.sandbox import Container
from tests.support.paths import ROOT


class Image:
    def __init__(self, package):
        text = (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", "")
        lines = [line for line in text.splitlines() if line and not line.startswith("#")]
        self.instructions = dict(line.split(" ", 1) for line in lines)
        assert len(self.instructions) == len(lines), "this reads each instruction only once"
        self.env = dict(pair.split("=", 1) for pair in shlex.split(self.instructions["ENV"]))
        self.ports = [int(port) for port in self.instructions["EXPOSE"].split()]
        self.volume = self.instructions["VOLUME"]
        self.health_command = self.instructions["HEALTHCHECK"].split(" CMD ")[1]
        # ADD unpacks an archive.
        archive, folder = self.instructions["ADD"].split()
        assert (ROOT / "bazel-bin/deploy" / archive).is_file()
        self._files = {folder: package.folder.parent}

    def container(self, *arguments, env=None, user=None, readable=None, **options):
        return Container(
            [*json.loads(self.instructions["ENTRYPOINT"]), *arguments],
            env={**self.env, **(env or {})},
            user=user or self.instructions["USER"],
            ports=self.ports,
            readable={**self._files, **(readable or {})},
            **options,
        )
