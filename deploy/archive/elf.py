"""Cuts the ties of programs and libraries to the build environment."""

import re
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

# The host supplies these. They belong with its loader, and with its name service modules.
_GLIBC = re.compile(r"ld-linux-x86-64\.so\.2|lib(c|dl|m|pthread|resolv|rt|util)\.so\.\d")

# What becomes of paths under the environment; the first match counts. Only root can write to
# any of them. OpenSSL trusts the host's authorities but does not read the host's openssl.cnf,
# which may have settings that only its distribution's build understands.
_HOST_PATHS = (
    (b"/ssl/cert", b"/etc/ssl/cert"),
    (b"/ssl", b"/etc/stepscope/ssl"),
    (b"/etc", b"/etc/stepscope"),
    (b"", b"/usr/lib/stepscope"),
)

# kOrigin of deploy/version/version.cc.
_UNSTAMPED = b"development build; //deploy:package names its commit".ljust(64, b"\0")


def _run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def libraries(programs: Iterable[Path], prefix: Path) -> dict[str, Path]:
    """The file of each library that the programs load, by the name that they ask for."""
    found: dict[str, Path] = {}
    pending = list(programs)
    while pending:
        for name in _run("patchelf", "--print-needed", pending.pop()).split():
            if name not in found and not _GLIBC.fullmatch(name):
                found[name] = (prefix / "lib" / name).resolve(strict=True)
                pending.append(found[name])
    return found


def replace_prefix(data: bytes, prefix: bytes) -> bytes:
    """Rewrites each C string that names the environment, and moves no other byte."""

    def rewrite(match: re.Match[bytes]) -> bytes:
        text = match[0]
        for inside, on_host in _HOST_PATHS:
            text = text.replace(prefix + inside, on_host)
        if len(text) > len(match[0]):
            raise ValueError(f"no room for {text!r} in place of {match[0]!r}")
        return text.ljust(len(match[0]), b"\0")

    return re.sub(re.escape(prefix) + rb"[^\0]*", rewrite, data)


def relocate(file: Path, prefix: Path, *library_folders: str) -> bytes:
    """The file, made to load its libraries from `library_folders`, relative to itself."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "copy")
        # Function names stay, for profilers and core dumps.
        _run("strip", "--strip-debug", "-o", copy, file)
        # Unlike a RUNPATH, an RPATH wins over LD_LIBRARY_PATH, which on a training host often
        # leads to another libstdc++ or protobuf.
        rpath = ":".join(f"$ORIGIN/{folder}" for folder in library_folders)
        _run("patchelf", "--force-rpath", "--set-rpath", rpath, copy)
        return replace_prefix(copy.read_bytes(), bytes(prefix))


def stamp(program: bytes, commit: str) -> bytes:
    """The program, with the commit in what its --version prints."""
    text = f"commit {commit}".encode()
    if len(text) >= len(_UNSTAMPED):
        raise ValueError(f"the commit {commit} is too long for deploy/version/version.cc")
    if program.count(_UNSTAMPED) != 1:
        raise ValueError("the program does not have the text of deploy/version/version.cc once")
    return program.replace(_UNSTAMPED, text.ljust(len(_UNSTAMPED), b"\0"))
