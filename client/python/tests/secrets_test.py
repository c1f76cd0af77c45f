"""An exception's message loses its credentials, and nothing else."""

import random
import string
import time

import pytest

from stepscope import _endings
from stepscope._secrets import redact

BASE_62 = string.ascii_letters + string.digits
HEX = "0123456789abcdef"
RANDOM = "".join(random.Random(0).choices(BASE_62, k=20))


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
        ("curl -u bob:{} https://example.org", "hunter22"),
        ("curl -H 'Accept: a; b' -sSu 'bob:{}' example.org", "hunter22"),
        ("Command '['curl', '-f', '--user', 'bob:{}', 'example.org']' returned 22", "hunter22"),
        ("docker login -p {}", "hunter22"),
        ("docker login -u bob -p {} example.org", "'two words'"),
        ("Command '['podman', 'login', '-u', 'bob', '-p', '{}']' returned 1", "hunter22"),
        ("sshpass -p {} ssh -p 22 host", "hunter22"),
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
        "hf_hub_download_with_progress_bar(hf_quantizer_config) in sk-learn-model-selection",
        "404 for url: https://example.org:8443/models/@me/a.bin?revision=main&page=2",
        "cannot clone ssh://git@example.org/a.git",
        "CUDA out of memory. Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
        "mkdir -p dir && python -u train.py --url tcp://host:29500",
        "docker login example.org && mkdir -p dir",
        "ssh login-1 -p 2222 docker run -u 1000:1000 -p 80:80 image",
        "curl -O --url https://example.org/a",
        "No such file: '/data/ILSVRC2012_img_train/n01440764/ILSVRC2012_val_00000293.JPEG'",
        "/runs/2026-01-31T09-15-00_lr3e-4_bs256/model-00001-of-00004.safetensors",
        "shapes 128x64x3x224x224x16x1024 and [18446744073709551615, 4096] at 0x00007f3a2c001230",
        "aten::_scaled_dot_product_flash_attention_backward, Conv2DBackpropFilter",
        "XLMRobertaForSequenceClassification, Qwen2VLForConditionalGeneration, GPT2LMHeadModel",
        "meta-llama/Llama-3.1-405B-Instruct-FP8, TheBloke/Mixtral-8x7B-Instruct-v0.1-GPTQ",
        "models--Qwen--Qwen2.5-VL-72B-Instruct-AWQ, DeepSeek-R1-Distill-Qwen-32B",
        "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64_warpgroupsize1x1x1_kernel",
        "Cijk_Ailk_Bljk_HHS_BH_MT128x128x32_MI32x32x8x1_SE_1LDSB0_APM1_ABV0",
        "ncclDevKernel_AllReduce_Sum_bf16_RING_LL, ampere_fp16_s16816gemm_fp16_256x128_ldg8_f2f_tn",
        "undefined symbol: _ZN3c104cuda9SetDeviceEi, _ZNSt7__cxx1112basic_stringIcSt11char_traits",
        "Function 'MkldnnRnnLayerBackward0' returned nan values in its 0th output.",
        "CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasGemmStridedBatchedEx(handle)`",
        "cudaErrorStreamCaptureUnsupported on GPU-5b1f7c52-8e0d-4a36-9c1b-02d7e64f3a98",
        "[ProcessGroupNCCL.cpp:632] WorkNCCL(SeqNum=7, OpType=_ALLGATHER_BASE) ran for 600000 ms",
        "ncclUnhandledCudaError, ncclRemoteError: remote process exited",
        "[gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:53636",
    ],
)
def test_an_ordinary_message_is_whole(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    ("prefix", "letters", "length", "most_missed"),
    [
        ("sk-proj-", f"{BASE_62}-_", 156, 0),
        ("", f"{BASE_62}-_", 43, 0.01),
        ("ghp_", BASE_62, 36, 0),
        ("hf_", string.ascii_letters, 34, 0),
        ("hf_", "aeiostn", 34, 0),
        ("AKIA", string.ascii_uppercase + "234567", 16, 0),
        ("AIza", f"{BASE_62}-_", 35, 0),
        ("", BASE_62, 24, 0.01),
        ("", HEX, 40, 0),
        ("", HEX, 32, 0),
        ("", string.ascii_lowercase + string.digits, 32, 0.01),
        ("", string.ascii_uppercase + string.digits, 32, 0.01),
        ("", string.ascii_lowercase, 24, 0),
    ],
)
def test_a_random_word_is_hidden_anywhere(prefix, letters, length, most_missed):
    dice = random.Random(length)
    texts = [
        "Invalid API key {}",
        "Invalid user token {}. Log in again.",
        "Command '['wandb', 'login', '{}']' returned non-zero exit status 1.",
        "404 for url: https://example.org/services/T0123/B0456/{}",
    ] * 250
    secrets = [prefix + "".join(dice.choices(letters, k=length)) for _ in texts]
    pairs = zip(texts, secrets, strict=True)
    missed = [each for text, each in pairs if redact(text.format(each)) != text.format("***")]
    assert len(missed) <= most_missed * len(texts)


@pytest.mark.parametrize(
    "unit", ["a", "A", "a_", "aB3", "-", "curl ", "curl -u ", "login ", "login -p '", "://a:", "?a"]
)
def test_the_time_is_linear(unit):
    def cost_s(length):
        text = "--" + unit * (length // len(unit))
        began = time.thread_time()
        redact(text)
        return time.thread_time() - began

    assert cost_s(40_000) < 30 * cost_s(4_000) + 0.05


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
