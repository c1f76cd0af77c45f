"""Keeps the profilers' own log lines out of the job's output."""

import contextlib
import functools
import os
import re
import tempfile
import warnings
from collections.abc import Iterator

# TensorFlow's remarks, and Kineto's complaint when it first starts off the main thread.
_PROFILER_LINE = re.compile(
    rb"^(?:(?:I|[\d:. -]+: I ).*\b(?:profiler_session|save_profile|cupti_\w+)\.cc:\d+\]"
    rb"|.*GPU trace was not collected|ERROR: External init callback).*\n",
    re.MULTILINE,
)


@functools.cache
def hush_kineto() -> None:
    """Call before PyTorch's profiler first starts, which is when it reads the variable."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    warnings.filterwarnings("ignore", "(Warning: )?Profiler clears events at the end of each cycle")


@contextlib.contextmanager
def without_profiler_lines() -> Iterator[None]:
    """For lines that no setting turns off. All else that is written meanwhile follows."""
    with contextlib.ExitStack() as stack:
        try:
            held, original = stack.enter_context(tempfile.TemporaryFile()), os.dup(2)
        except OSError:  # The lines are better than a failed step.
            held = None
        if held is None:
            yield
            return
        try:
            os.dup2(held.fileno(), 2)
            yield
        finally:
            os.dup2(original, 2)
            held.seek(0)
            with open(original, "wb") as output, contextlib.suppress(OSError):
                output.write(_PROFILER_LINE.sub(b"", held.read()))
