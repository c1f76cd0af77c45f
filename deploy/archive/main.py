"""Writes the archive. The same inputs give the same bytes, whoever runs this and whenever."""

import gzip
import io
import tarfile
from pathlib import Path, PurePosixPath

from deploy.archive import bundle

_TOP = PurePosixPath("stepscope")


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
            entry.mtime = bundle.MTIME_S
            entry.uname = entry.gname = "root"
            data = files.get(path, b"")
            entry.size = len(data)
            entry.type = tarfile.DIRTYPE if path in folders else tarfile.REGTYPE
            entry.mode = 0o755 if path in folders else bundle.mode(data)
            archive.addfile(entry, io.BytesIO(data))


def main() -> None:
    arguments = bundle.parser(__doc__).parse_args()
    parts = bundle.collect(arguments, "../lib")
    contents = {
        **parts.others,
        **bundle.inside("bin", parts.programs),
        **bundle.inside("lib", parts.libraries),
        **bundle.inside("licenses", parts.licenses),
    }
    _write(arguments.output, contents)


if __name__ == "__main__":
    main()
