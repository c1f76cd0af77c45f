"""Runs command-line programs as a user would."""

import json
import os
import subprocess

from google.protobuf import json_format

from tests.support.paths import built


def run(*command, env=None, **options):
    return subprocess.run(
        [str(word) for word in command],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=60,
        **options,
    )


def output(result):
    """What a program that must have succeeded printed."""
    assert result.returncode == 0, result.stderr
    return result.stdout


def error_line(result, status=1):
    """The single line with which a program must have failed."""
    assert result.returncode == status, result.stderr
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


def start_up_error(*flags, **options):
    """The single line with which the server must refuse to start."""
    result = run(built("service/stepscoped"), "--http-listen", "127.0.0.1:0", *flags, **options)
    assert result.returncode > 0, result.stderr
    return error_line(result, result.returncode)


class Cli:
    """`stepscope`, pointed at one server. Calling it gives its output, or fails the test."""

    def __init__(self, address):
        self.program = built("client/cli/stepscope")
        self.address = address

    def run(self, *arguments, env=None, **options):
        env = {"STEPSCOPE_SERVER": self.address, **(env or {})}
        return run(self.program, *arguments, env=env, **options)

    def __call__(self, *arguments, **options):
        return output(self.run(*arguments, **options))

    def json(self, *arguments):
        return json.loads(self(*arguments, "--format", "json"))

    def reply(self, message_class, *arguments):
        return json_format.Parse(self(*arguments, "--format", "json"), message_class())
