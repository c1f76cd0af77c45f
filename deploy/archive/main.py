"""Writes the archive. The same inputs give the same bytes, whoever runs this and whenever."""

import argparse
import gzip
import io
import sys
import tarfile
from pathlib import Path, PurePosixPath

from deploy.archive import elf, licenses

_TOP = PurePosixPath("stepscope")
# 2000-01-01. Some versions of tar warn of a time of 0.
_MTIME_S = 946_684_800


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--status", type=Path, required=True, help="from tools/workspace-status")
    parser.add_argument("--program", type=Path, action="append", default=[])
    parser.add_argument("--file", nargs=2, metavar=("FROM", "TO"), action="append", default=[])
    return parser.parse_args()


def _commit(status: Path) -> str:
    pairs = (line.partition(" ") for line in status.read_text().splitlines())
    return next((value for key, _, value in pairs if key == "STABLE_COMMIT"), "unknown")


def _write(output: Path, contents: dict[str, bytes]) -> None:
    files = {_TOP / name: data for name, data in contents.items()}
    folders = {folder for path in files for folder in path.parents[:-1]}
    with (
        output.open("wb") as raw,
        gzip.GzipFile(filename="", fileobj=raw, mode="wb", compresslevel=6, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as archive,
    ):
        for path in sorted(folders.union(files)):
            entry = tarfile.TarInfo(str(path))
            entry.mtime = _MTIME_S
            entry.uname = entry.gname = "root"
            data = files.get(path, b"")
            entry.size = len(data)
            entry.type = tarfile.DIRTYPE if path in folders else tarfile.REGTYPE
            entry.mode = 0o755 if path in folders or data.startswith(b"\x7fELF") else 0o644
            archive.addfile(entry, io.BytesIO(data))


def main() -> None:
    arguments = _parse_arguments()
    # This runs in the Python of the build environment.
    prefix = Path(sys.prefix)
    commit = _commit(arguments.status)
    libraries = elf.libraries(arguments.program, prefix)

    contents = {name: Path(source).read_bytes() for source, name in arguments.file}
    for program in arguments.program:
        contents[f"bin/{program.name}"] = elf.stamp(elf.relocate(program, prefix, "../lib"), commit)
    for name, library in libraries.items():
        contents[f"lib/{name}"] = elf.relocate(library, prefix, ".")
    for name, text in licenses.collect(libraries.values(), prefix).items():
        contents[f"licenses/{name}"] = text
    _write(arguments.output, contents)


if __name__ == "__main__":
    main()
