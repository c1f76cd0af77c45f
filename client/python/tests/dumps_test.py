"""A dump may be read half written, or with two that are written at once."""

import faulthandler
import random
import threading

from stepscope import _dumps


def dump_größe(path):
    with path.open("w") as file:
        faulthandler.dump_traceback(file)
    return path.read_bytes()


def read(path):
    with path.open() as file:
        return _dumps.read(file.fileno())


def test_a_whole_dump_has_its_names_unescaped(tmp_path):
    dump_größe(tmp_path / "dump")
    innermost = read(tmp_path / "dump")[threading.get_ident()][0]
    assert (innermost.function, innermost.file) == ("dump_größe", __file__)


def test_a_mangled_dump_gives_only_what_it_holds(tmp_path):
    path, dice = tmp_path / "dump", random.Random(0)
    whole = dump_größe(path)
    for _ in range(500):
        starts = dice.choices(range(len(whole)), k=8)
        pieces = [whole[:80], *(whole[at : at + dice.randrange(200)] for at in starts)]
        path.write_bytes(text := dice.randbytes(dice.randrange(3)).join(pieces))
        assert sum(map(len, read(path).values())) <= text.count(b'  File "')
