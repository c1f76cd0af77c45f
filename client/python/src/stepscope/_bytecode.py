"""Finds a function's loops. The source would not do: it may be missing, or edited since."""

import collections
import dis
import functools
import itertools
from collections.abc import Mapping
from types import CodeType
from typing import NamedTuple

_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_NEVER_GO_ON = {
    "JUMP_ABSOLUTE",
    "JUMP_BACKWARD",
    "JUMP_BACKWARD_NO_INTERRUPT",
    "JUMP_FORWARD",
    "RAISE_VARARGS",
    "RERAISE",
    "RETURN_CONST",
    "RETURN_VALUE",
}


class Cycle(NamedTuple):
    """The lines of a loop that can be reached again."""

    is_while: bool
    lines: frozenset[int]


def cycles_at(code: CodeType, line: int) -> list[Cycle]:
    """The loops around a line, the outermost first."""
    return [cycle for cycle in _cycles(code) if line in cycle.lines]


def names_at(code: CodeType, line: int) -> set[str]:
    """The attributes and methods that a line uses."""
    lines = _lines(code)
    return {
        op.argval
        for op in dis.get_instructions(code)
        if op.opname in ("LOAD_ATTR", "LOAD_METHOD") and lines.get(op.offset) == line
    }


def _lines(code: CodeType) -> dict[int, int]:
    spans = code.co_lines()
    return {offset: line for start, end, line in spans if line for offset in range(start, end, 2)}


@functools.lru_cache(maxsize=512)
def _cycles(code: CodeType) -> list[Cycle]:
    bytecode = dis.Bytecode(code)
    ops = list(bytecode)
    jumps = [(op.offset, op.argval) for op in ops if op.opcode in _JUMPS]
    heads = sorted({target for source, target in jumps if target <= source})
    if not heads:
        return []
    edges = jumps + [
        (op.offset, following.offset)
        for op, following in itertools.pairwise(ops)
        if op.opname not in _NEVER_GO_ON
    ]
    # Before Python 3.11, a jump leads to each handler.
    for entry in getattr(bytecode, "exception_entries", ()):
        edges += [(offset, entry.target) for offset in range(entry.start, entry.end, 2)]
    after, before = collections.defaultdict(list), collections.defaultdict(list)
    for source, target in edges:
        after[source].append(target)
        before[target].append(source)

    lines, cycles = _lines(code), []
    for head in heads:
        # A handler lies at the end and jumps back too, but is not reached again from there.
        body = _reached(head, after) & _reached(head, before)
        first = next(op.opname for op in ops if op.offset >= head and op.opname != "EXTENDED_ARG")
        if body and first != "SEND":  # That is an `await`.
            own = frozenset(lines[offset] for offset in body if offset in lines)
            cycles.append(Cycle(first not in ("FOR_ITER", "GET_ANEXT"), own))
    return cycles


def _reached(head: int, edges: Mapping[int, list[int]]) -> set[int]:
    """Without passing through what lies before `head`."""
    found: set[int] = set()
    todo = [head]
    while todo:
        fresh = {offset for offset in edges.get(todo.pop(), ()) if offset >= head} - found
        found |= fresh
        todo += fresh
    return found
