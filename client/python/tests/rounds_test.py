"""Which steps of optimizers end a step of the loop."""

import pytest

from stepscope._rounds import Rounds


class Optimizer:
    pass


def find_ends(script):
    """A capital makes an optimizer, and its small letter steps it. Gives the places of ends."""
    rounds, optimizers, ends = Rounds(), {}, []
    for place, letter in enumerate(script):
        if letter.isupper():
            optimizers[letter.lower()] = Optimizer()
            rounds.add(optimizers[letter.lower()])
        else:
            split_at, is_end = rounds.step(optimizers[letter], place)
            ends += [split_at] * bool(split_at) + [place] * is_end
    return ends + [rounds.stepped_at] * bool(rounds.stepped_at)


@pytest.mark.parametrize(
    ("script", "ends"),
    [
        ("Aaaa", [1, 2, 3]),
        ("ABabababab", [2, 5, 7, 9]),
        ("ABCabcabcabc", [3, 8, 11]),
        # One takes over from the other.
        ("ABaabbb", [2, 3, 4, 5, 6]),
        ("AaaBbbCc", [1, 2, 4, 5, 7]),
    ],
)
def test_ends(script, ends):
    assert find_ends(script) == ends


@pytest.mark.parametrize("every", [1, 2, 5, 30])
@pytest.mark.parametrize("start", [0, 1, 7])
def test_a_second_optimizer_adds_no_step(every, start):
    for steps in range(start + 2, start + 70):
        turns = ("ab" if i >= start and (i - start) % every == 0 else "a" for i in range(steps))
        assert len(find_ends("AB" + "".join(turns))) == steps
