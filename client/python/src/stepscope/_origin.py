"""Labels that say what code a worker runs. Arguments and variables may hold secrets, and stay."""

import functools
import os
import subprocess
import sys

_FRAMEWORKS = (
    "torch",
    "tensorflow",
    "jax",
    "keras",
    "transformers",
    "lightning",
    "pytorch_lightning",
)
_GIT_TIMEOUT_S = 2
_MOST_BYTES = 100


def find_labels() -> dict[str, str]:
    """The most telling first."""
    main = sys.modules.get("__main__")
    file = getattr(main, "__file__", None) or ""
    module = getattr(getattr(main, "__spec__", None), "name", None) or ""
    labels = {
        "commit": _find_commit(os.path.dirname(file) or os.curdir),
        "program": module.removesuffix(".__main__") or os.path.basename(file),
        **{name: str(getattr(sys.modules.get(name), "__version__", "")) for name in _FRAMEWORKS},
    }
    return {
        key: value.encode(errors="replace")[:_MOST_BYTES].decode(errors="ignore")
        for key, value in labels.items()
        if value and value.isprintable()
    }


@functools.cache
def _find_commit(folder: str) -> str:
    try:
        return subprocess.run(
            ["git", "-C", folder, "rev-parse", "--short=12", "HEAD"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            text=True,
            timeout=_GIT_TIMEOUT_S,
        ).stdout.strip()
    except (OSError, ValueError, subprocess.SubprocessError):
        return ""
