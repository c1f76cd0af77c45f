"""Profiles training jobs with a Stepscope server, and asks it where the time went.

The hooks in `stepscope.keras`, `stepscope.lightning`, `stepscope.tensorflow`, `stepscope.torch` and
`stepscope.transformers` import their framework when they are first named.
"""

import importlib
from typing import TYPE_CHECKING

from stepscope import replies
from stepscope._channel import Credentials
from stepscope._client import Client, QueryError, Selection
from stepscope._hook import HookOptions
from stepscope._profiler import Profiler
from stepscope._pusher import Pusher, PusherOptions
from stepscope._rows import Rows
from stepscope._sender import Stats
from stepscope._timeline import Timeline

__all__ = [
    "Client",
    "Credentials",
    "HookOptions",
    "Profiler",
    "Pusher",
    "PusherOptions",
    "QueryError",
    "Rows",
    "Selection",
    "Stats",
    "Timeline",
    "replies",
]

if TYPE_CHECKING:
    from stepscope import keras as keras
    from stepscope import lightning as lightning
    from stepscope import tensorflow as tensorflow
    from stepscope import torch as torch
    from stepscope import transformers as transformers
else:

    def __getattr__(name):
        if name in ("keras", "lightning", "tensorflow", "torch", "transformers"):
            return importlib.import_module(f"stepscope.{name}")
        raise AttributeError(f"module 'stepscope' has no attribute {name!r}")
