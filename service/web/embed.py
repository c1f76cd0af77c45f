"""Prints the C++ source that defines WebAssets() for the files given."""

import pathlib
import sys

_CONTENT_TYPES = {
    ".css": "text/css; charset=utf-8",
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
    ".txt": "text/plain; charset=utf-8",
}


def _entry(path: pathlib.Path) -> str:
    data = path.read_bytes()
    literal = "".join(f"\\{byte:o}" for byte in data)
    return f'{{"/{path.name}", "{_CONTENT_TYPES[path.suffix]}", {{"{literal}", {len(data)}}}}},'


def main() -> None:
    print('#include "service/web/assets.h"')
    print("absl::Span<const stepscope::WebAsset> stepscope::WebAssets() {")
    print("static constexpr WebAsset kAssets[] = {")
    for name in sys.argv[1:]:
        print(_entry(pathlib.Path(name)))
    print("};\nreturn kAssets;\n}")


if __name__ == "__main__":
    main()
