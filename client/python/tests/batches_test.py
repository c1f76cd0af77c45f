from types import SimpleNamespace as Tensor

import pytest

from stepscope._batches import measure


class Nested:
    @property
    def shape(self):
        raise RuntimeError("NestedTensorImpl doesn't support sizes")


@pytest.mark.parametrize(
    "batch",
    [Nested(), Tensor(shape=3), Tensor(shape="round"), {"input_ids": Tensor(shape=(None, 4))}],
)
def test_an_odd_batch_has_no_size(batch):
    assert measure(batch) is None
