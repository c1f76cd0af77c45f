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
# What comes before a secret, and the secret.
_PATTERNS = [
    re.compile(f"({before})(?:{secret})", re.I)
    for before, secret in (
        (r"://[^\s/:@]*:", r"(?!\d+/)[^\s'\"]{1,256}(?=@)"),
        (r"://", r"[\w-]{32,}(?=@)"),
        (r"[?&][\w.-]+=", _RANDOM),
        # A command line, as text or as a list.
        (rf"--(?:\w+[_-]){{0,3}}{_PASSWORD}(?: |', ')", r"[^\s'-][^\s']*"),
        (rf"--(?:\w+[_-]){{0,3}}{_TOKEN}(?: |', ')", _RANDOM),
        (r"\bbearer ", _RANDOM),
        (r"authorization\W{1,5}(?:basic|bearer|token) ", f"{_WORD}+"),
        (rf"""{_TOKEN}["']? ?[=:] ?b?["']?""", _RANDOM),
        (rf"""{_PASSWORD}["']? ?[=:] ?b?(["'])""", r"(?:(?!\2).)+"),
        (f"{_PASSWORD}=", r"""(?!None\b|b?["'])[^\s&;]+"""),
    )
]


def redact(text: str) -> str:
    values = (value.strip() for name, value in os.environ.items() if _VARIABLE.search(name))
    # One may hold another.
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= _LEAST_LETTERS:
            text = text.replace(value, _HIDDEN)
    for pattern in _PATTERNS:
        text = pattern.sub(rf"\1{_HIDDEN}", text)
    return text
