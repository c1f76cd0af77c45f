"""What depends on Python's version. tests/frameworks has the rest, with PyTorch."""

import inspect
import weakref

from stepscope import _module_paths


class Tensor:
    pass


def test_looking_at_a_callers_variables_does_not_keep_them():
    logits = Tensor()
    reference = weakref.ref(logits)
    is_seen = _module_paths._variables(inspect.currentframe())["logits"] is logits
    del logits
    assert is_seen and reference() is None
