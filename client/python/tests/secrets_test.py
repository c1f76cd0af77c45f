"""An exception's message loses its credentials, and nothing else."""

import pytest

from stepscope import _endings
from stepscope._secrets import redact

RANDOM = "Zk3q9XbW7pLm2Rt8Vy5n"


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("could not connect to postgresql://me:{}@db:5432/runs", "hunter"),
        ("redis://:{}@cache/0 is away", "p@ss/word"),
        ("cannot clone https://{}@example.org/a.git", RANDOM * 2),
        ("403 for url: /a.tar?X-Amz-Expires=60&X-Amz-Signature={} (denied)", RANDOM),
        ("https://example.org/a?sv=2024-05-04&sig={}&sp=r", f"{RANDOM}%2B%3D"),
        ("rejected Bearer {}", f"{RANDOM}.{RANDOM}"),
        ("{{'Authorization': 'Basic {}'}}", "bWU6cHc="),
        ("host=db password={} dbname=runs", "hunter!"),
        ("Server=db;Pwd={};Database=runs", "hunter"),
        ('{{"user": "me", "password": "{}"}}', "it's two words"),
        ("login(token='{}') failed", f"hf_{RANDOM}"),
        ("aws_secret_access_key = {}", f"{RANDOM}/+{RANDOM}"),
        ("X-Api-Key: {}", RANDOM),
        ("Command '['fetch', '--db-password', '{}']' returned 1", "hunter"),
        ("hf download --token {} gpt2", f"hf_{RANDOM}"),
    ],
)
def test_a_credential_is_hidden(text, secret):
    assert redact(text.format(secret)) == text.format("***")


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'password'",
        "Asking to pad, but pad_token=None and eos_token='<|endoftext|>'; max_tokens=100000000000",
        "unexpected token: '}' in key=transformer.h.11.attn.weight",
        "Invalid token: authentication failed. Wrong password: try again, with api_key=None",
        "A bearer token is needed",
        "404 for url: https://example.org:8443/models/@me/a.bin?revision=main&page=2",
        "cannot clone ssh://git@example.org/a.git",
        "CUDA out of memory. Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
    ],
)
def test_an_ordinary_message_is_whole(text):
    assert redact(text) == text


def test_the_values_of_secret_variables_are_hidden(monkeypatch):
    secret = {"HF_TOKEN": "abcdef", "WANDB_API_KEY": "abcdefgh\n", "PGPASSWORD": "hunter"}
    plain = {"TOKENIZER": "gpt2-large", "MAX_TOKENS": "1000000", "USE_TOKEN": "1", "PWD": "/a/b/c"}
    for name, value in (secret | plain).items():
        monkeypatch.setenv(name, value)
    rest = " ".join(plain.values())
    assert redact(f"abcdef, abcdefgh, hunter: {rest}") == f"***, ***, ***: {rest}"


def test_the_cut_leaves_no_half_of_a_secret():
    text = f"{'x' * 970} ftp://me:{RANDOM}@host"
    assert _endings.conclude(OSError(text)).exception == f"OSError: {'x' * 970} ftp://me:***@host"
