"""Takes credentials out of a message before it leaves the worker."""

import os
import re

_HIDDEN = "***"
_VARIABLE = re.compile(
    r"SECRET|PASSW(OR)?D|PASSPHRASE|(TOKEN|APIKEY|CREDENTIALS|_(KEY|PASS|PWD|PAT|AUTH))$", re.I
)
# A shorter value, such as `true`, would match ordinary words.
_LEAST_LETTERS = 6
_PASSWORD = r"(?:passw(?:or)?d|passphrase|pwd|secret|api[_-]?key)"
_TOKEN = rf"(?:{_PASSWORD}|token|signature|credential|(?:access|account|private|secret)[_-]?key)"
_WORD = r"[\w.~+/=%-]"
# Prose and a tokenizer's tokens follow the same names, but are short or have no digit.
_RANDOM = rf"(?={_WORD}{{0,64}}\d){_WORD}{{12,}}|{_WORD}{{32,}}"
# A command line is text or a list.
_GAP = r"(?: |', ')"
_OPTION = r"--(?:[^\W_]+[_-]){0,3}"
_UNQUOTED = r"""(?!//)[^\s'"]+"""
_ARGUMENT = r""""[^"\n]{1,256}"|'[^'\n]{1,256}'|[^\s'-][^\s']*"""
# What comes before a secret, and the secret.
_PATTERNS = [
    re.compile(f"({before})(?:{secret})", re.I)
    for before, secret in (
        (r"://[^\s/:@]*:", r"(?!\d+/)[^\s'\"]{1,256}(?=@)"),
        (r"://", r"[\w-]{32,}(?=@)"),
        (r"[?&][\w.-]+=", _RANDOM),
        (f"{_OPTION}{_PASSWORD}{_GAP}", _ARGUMENT),
        (f"{_OPTION}{_TOKEN}{_GAP}", _RANDOM),
        # These letters mean something else to other commands.
        (rf"\bcurl\b.{{0,500}}?[ '](?:-[a-z]{{0,4}}u|--user){_GAP}?[^\s:/]{{0,64}}:", _UNQUOTED),
        (rf"\b(?:login|sshpass)(?={_GAP})[^;&|\n]{{0,200}}?[ '](?-i:-p)(?:{_GAP}|=)", _ARGUMENT),
        (r"\bbearer ", _RANDOM),
        (r"authorization\W{1,5}(?:basic|bearer|token) ", f"{_WORD}+"),
        (rf"""{_TOKEN}["']? ?[=:] ?b?["']?""", _RANDOM),
        (rf"""{_PASSWORD}["']? ?[=:] ?b?(["'])""", r"(?:(?!\2).)+"),
        (f"{_PASSWORD}=", r"""(?!None\b|b?["'])[^\s&;]+"""),
    )
]
_LONG_WORD = re.compile(r"[\w+-]{20,}", re.A)
# The forms that well-known services issue, which are hidden even if they can be spoken.
_ISSUED = re.compile(
    r"(?:hf|gh[oprsu]|github_pat|glpat|npm|pypi|sk|wandb_v1|xox[abp])[_-][\w-]{0,64}?[^\W_]{16}|"
    r"(?:AKIA|ASIA)[A-Z\d]{16}$|AIza[\w-]{35}$|(?:local-)?[a-f\d]{32,}$"
)
_LONG_RUN = re.compile(r"[^\W_]{20,}")
# A name's parts, as in `HTTP`, `Error` or `size`.
_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_CASE_CHANGE = re.compile(r"[a-z](?=[A-Z])|[A-Z](?=[a-z])")
# A shape counts as one number.
_NUMBER = re.compile(r"(?<=[^\W\d_])(?<!\dx)\d+")
_VOWELS = frozenset("aeiouy")
_COMMON_LETTERS = frozenset("acdeilmnoprstu")


def redact(text: str) -> str:
    values = (value.strip() for name, value in os.environ.items() if _VARIABLE.search(name))
    # One may hold another.
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= _LEAST_LETTERS:
            text = text.replace(value, _HIDDEN)
    for pattern in _PATTERNS:
        text = pattern.sub(rf"\1{_HIDDEN}", text)
    return _LONG_WORD.sub(lambda word: _HIDDEN if _is_key(word[0]) else word[0], text)


def _is_key(word: str) -> bool:
    # A mangled C++ name, or a node of PyTorch's autograd.
    if word.startswith(("_Z", "__Z")) or word[:-1].endswith("Backward"):
        return False
    if _ISSUED.match(word) and not word.isdigit():
        return True
    runs = _LONG_RUN.findall(word)
    # A key of one case has parts that can be spoken, but more numbers or longer parts than a name.
    if any(len(_NUMBER.findall(run)) >= 3 or _has_overlong_part(run) for run in runs):
        return True
    # Base 64 has separators too, but changes case far more often, unlike a kernel's name.
    if len(_CASE_CHANGE.findall(word)) >= 2 * sum(map(word.count, "_+-")):
        runs.append(word)
    return any(map(_looks_random, runs))


def _has_overlong_part(run: str) -> bool:
    return any(len(part) >= 24 and len(set(part)) > 1 for part in _PART.findall(run))


def _looks_random(run: str) -> bool:
    """Most of a name is common letters, in parts that can be spoken."""
    parts = map(str.lower, _PART.findall(run))
    spoken = "".join(part for part in parts if len(part) > 2 and not _VOWELS.isdisjoint(part))
    common = sum(letter in _COMMON_LETTERS for letter in spoken)
    # A number or a shape, such as `64x3x224x224`, has one letter at most.
    return common < 0.48 * len(run) and len(set(filter(str.isalpha, run))) > 1
