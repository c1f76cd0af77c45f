"""What the archive and the wheel share: the programs, their libraries and the licences of those."""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

from deploy.archive import elf, licenses

# 2000-01-01. Some versions of tar warn of a time of 0, and zip has none before 1980.
MTIME_S = 946_684_800


@dataclass(frozen=True)
class Bundle:
    """The contents of files, by name."""

    programs: dict[str, bytes]
    libraries: dict[str, bytes]
    licenses: dict[str, bytes]
    others: dict[str, bytes]


def parser(description: str | None) -> argparse.ArgumentParser:
    """Has the options that archive.bzl gives to both."""
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--output", type=Path, required=True)
    result.add_argument("--status", type=Path, required=True, help="from tools/workspace-status")
    result.add_argument("--program", type=Path, action="append", default=[])
    result.add_argument("--file", nargs=2, metavar=("FROM", "TO"), action="append", default=[])
    return result


def _commit(status: Path) -> str:
    pairs = (line.partition(" ") for line in status.read_text().splitlines())
    return next((value for key, _, value in pairs if key == "STABLE_COMMIT"), "unknown")


def collect(arguments: argparse.Namespace, *library_folders: str) -> Bundle:
    """The programs will look for their libraries in `library_folders`, relative to themselves."""
    # This runs in the Python of the build environment.
    prefix = Path(sys.prefix)
    commit = _commit(arguments.status)
    libraries = elf.libraries(arguments.program, prefix)
    return Bundle(
        programs={
            program.name: elf.stamp(elf.relocate(program, prefix, *library_folders), commit)
            for program in arguments.program
        },
        libraries={name: elf.relocate(file, prefix, ".") for name, file in libraries.items()},
        licenses=licenses.collect(libraries.values(), prefix),
        others={name: Path(source).read_bytes() for source, name in arguments.file},
    )


def inside(folder: str, files: dict[str, bytes]) -> dict[str, bytes]:
    return {f"{folder}/{name}": data for name, data in files.items()}


def mode(data: bytes) -> int:
    return 0o755 if data.startswith(b"\x7fELF") else 0o644
