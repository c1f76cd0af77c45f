"""Finds the licences of the conda-forge packages whose code is in the archive."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

# Their headers are compiled into the programs, so no shared library gives them away.
_HEADER_ONLY = ("cli11", "cpp-httplib", "rapidjson", "xxhash")

# GCC's libraries come with their exception to the GPL, but not with the GPL itself.
_GPL_3 = "GPL-3.0"
_HAS_GPL_3_TEXT = "readline"

# SQLite's, which dedicates it to the public domain.
_NEEDS_NO_TEXT = "blessing"

_INDEX_HEAD = """\
Stepscope contains code of these conda-forge packages. Each folder here has the licence of one,
and dashboard.txt has those of the JavaScript in the dashboard. The recipe of each build, which
names its source code, is inside the conda-forge package of that name, version and build.

The shared libraries differ from conda-forge's in two ways: they have no debugging information,
and their search paths and default folders are changed. You may replace them with your own builds.

"""


@dataclass(frozen=True)
class _Package:
    name: str
    version: str
    build: str
    license: str
    files: frozenset[str]


def _installed(prefix: Path) -> dict[str, _Package]:
    packages = {}
    for path in prefix.glob("conda-meta/*.json"):
        record = json.loads(path.read_bytes())
        fields = (record.get(key, "") for key in ("name", "version", "build", "license"))
        name, version, build, terms = fields
        packages[name] = _Package(name, version, build, terms, frozenset(record["files"]))
    return packages


def _texts(package: _Package, prefix: Path) -> dict[str, bytes]:
    # tools/env fills this folder.
    kept = prefix / "conda-licenses" / f"{package.name}-{package.version}-{package.build}"
    paths = {str(path.relative_to(kept)): path for path in kept.rglob("*") if path.is_file()}
    for file in package.files:
        if file.startswith("share/licenses/"):
            paths[Path(file).name] = prefix / file
    if not paths and package.license != _NEEDS_NO_TEXT:
        raise FileNotFoundError(f"{package.name} has no licence text in {kept}")
    return {name: path.read_bytes() for name, path in paths.items()}


def collect(libraries: Iterable[Path], prefix: Path) -> dict[str, bytes]:
    """The files of the archive's licenses folder, for these libraries of the environment."""
    installed = _installed(prefix)
    owners = {file: package.name for package in installed.values() for file in package.files}
    names = {owners[str(library.relative_to(prefix.resolve()))] for library in libraries}

    files: dict[str, bytes] = {}
    index = _INDEX_HEAD
    for name in sorted(names.union(_HEADER_ONLY)):
        package = installed[name]
        texts = _texts(package, prefix)
        if package.license.startswith(_GPL_3):
            texts |= _texts(installed[_HAS_GPL_3_TEXT], prefix)
        files |= {f"{name}/{file}": text for file, text in texts.items()}
        index += f"{name:<16}{package.version:<20}{package.build:<20}{package.license}\n"
    return files | {"README.txt": index.encode()}
