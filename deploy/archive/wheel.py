"""Writes the wheel: the Python client and the programs. The same inputs give the same bytes."""

import base64
import csv
import hashlib
import io
import stat
import time
import tomllib
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from deploy.archive import bundle

# Beside the folder of the programs, where no other program looks for libraries. Not in `lib`,
# which `pip install --target` throws away.
_LIBRARIES = "libexec/stepscope"

# The keys of pyproject.toml's [project], and their fields in METADATA.
_FIELDS = {
    "name": "Name",
    "version": "Version",
    "description": "Summary",
    "requires-python": "Requires-Python",
    "classifiers": "Classifier",
    "dependencies": "Requires-Dist",
}


def _headers(fields: Iterable[tuple[str, str]]) -> bytes:
    return "".join(f"{name}: {value}\n" for name, value in fields).encode()


def metadata(project: dict[str, Any], license_files: Iterable[str]) -> bytes:
    # Or this wheel would quietly say less than the pure client's.
    if unknown := sorted(project.keys() - _FIELDS.keys()):
        raise ValueError(f"deploy/archive/wheel.py cannot write {', '.join(unknown)} of [project]")
    fields = [("Metadata-Version", "2.4")]
    for key, field in _FIELDS.items():
        values = project.get(key, [])
        fields += [(field, value) for value in ([values] if isinstance(values, str) else values)]
    return _headers(fields + [("License-File", name) for name in sorted(license_files)])


def _record(files: dict[str, bytes], own_name: str) -> bytes:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
        rows.writerow([name, f"sha256={digest.decode()}", len(data)])
    rows.writerow([own_name, "", ""])
    return text.getvalue().encode()


def _write(output: Path, contents: dict[str, bytes], info: str) -> None:
    # The format asks for the metadata at the end.
    files = dict(sorted(contents.items(), key=lambda file: (file[0].startswith(info), file[0])))
    files[f"{info}/RECORD"] = _record(files, f"{info}/RECORD")
    with zipfile.ZipFile(output, "w") as wheel:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name, time.gmtime(bundle.MTIME_S)[:6])
            entry.external_attr = (stat.S_IFREG | bundle.mode(data)) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)


def main() -> None:
    parser = bundle.parser(__doc__)
    parser.add_argument("--project", type=Path, required=True, help="pyproject.toml")
    parser.add_argument("--source", type=Path, action="append", default=[], help="under its src")
    parser.add_argument("--tag", required=True)
    arguments = parser.parse_args()

    project = tomllib.loads(arguments.project.read_text())["project"]
    stem = f"{project['name']}-{project['version']}"
    info = f"{stem}.dist-info"
    # The second is for a wheel that is only unpacked, to which `uv --link-mode symlink` links.
    parts = bundle.collect(arguments, f"../{_LIBRARIES}", f"../data/{_LIBRARIES}")
    licenses = parts.licenses | parts.others
    wheel = {
        "Wheel-Version": "1.0",
        "Generator": "stepscope",
        "Root-Is-Purelib": "false",
        "Tag": arguments.tag,
    }
    root = arguments.project.with_name("src")
    contents = {
        **{str(source.relative_to(root)): source.read_bytes() for source in arguments.source},
        # The programs themselves: a launcher in Python would slow their start, and hand them
        # Python's signal dispositions.
        **bundle.inside(f"{stem}.data/scripts", parts.programs),
        **bundle.inside(f"{stem}.data/data/{_LIBRARIES}", parts.libraries),
        **bundle.inside(f"{info}/licenses", licenses),
        f"{info}/METADATA": metadata(project, licenses),
        f"{info}/WHEEL": _headers(wheel.items()),
    }
    _write(arguments.output, contents, info)


if __name__ == "__main__":
    main()
