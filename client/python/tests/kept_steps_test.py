"""Scopes, shapes and single steps, from the recording of a real job."""

import gzip
import json

import pytest

import stepscope
from harness import ROOT

# From step 180, transformer/h/2/mlp runs five times over.
BEFORE, AFTER = 155, 185


def recorded(step):
    path = ROOT / f"tests/testdata/torch_gpt/step-{step:03}.rank-0.pt.trace.json.gz"
    return gzip.decompress(path.read_bytes())


@pytest.fixture(scope="module")
def gpt(server):
    for run, steps in (("r", (5, BEFORE, AFTER)), ("old", (5, 35, 65)), ("new", (5, 215, 245))):
        with stepscope.Pusher("gpt", server=server.address, run=run) as pusher:
            for step in steps:
                pusher.push_trace(recorded(step))
            assert pusher.flush(60)
    return "gpt"


def test_scopes_are_picked_folded_and_cut(client, gpt):
    def names(**options):
        table = client.op_table(gpt, group_by="scope", exclude_idle=True, **options)
        return {row.name for row in table.rows}

    blocks = {f"transformer/h/{number}" for number in range(4)}
    assert names(scope="transformer/h") == blocks
    assert names(scope="transformer/h", scope_depth=1) == {"transformer"}
    assert names(scope="transformer/h", fold_layers=True) == {"transformer/h/*"}


@pytest.mark.parametrize("words", [("scope", "name_scope"), ("class", "device_class")])
def test_a_grouping_goes_by_the_command_lines_word_and_by_the_apis(client, gpt, words):
    short, long = (client.op_table(gpt, group_by=word).rows for word in words)
    assert short == long != client.op_table(gpt).rows


def test_rows_by_shape_and_pass(client, gpt):
    rows = client.op_table(gpt, run="old", group_by="shape", scope="lm_head").rows
    # Logits, and the gradients of the weights and of the input, in each of three steps.
    assert {row.input_shapes: row.occurrences for row in rows if row.op_name == "aten::mm"} == {
        "[[512, 128], [128, 512]]": 3,
        "[[512, 512], [512, 128]]": 6,
    }
    passes = {row.name for row in client.op_table(gpt, group_by="pass").rows}
    assert passes >= {"forward", "backward", "optimizer"}


def test_runs_are_compared_by_layer(client, gpt):
    reply = client.compare(gpt, "old", run="new", group_by="scope", scope="transformer/h/2")
    assert reply.rows[0].name == "transformer/h/2/mlp"


def test_a_step_is_held_against_another(client, gpt):
    assert AFTER in [each.step for each in client.kept_steps(gpt, run="r").steps]
    reply = client.step(gpt, AFTER, base_step=BEFORE, run="r", group_by="name_scope", scope_depth=4)
    assert (reply.kept.step, reply.base.step) == (AFTER, BEFORE)
    assert reply.rows[0].name == reply.layer.scope == "transformer/h/2/mlp"
    assert reply.layer.pass_ is None
    assert client.step(gpt, run="r", limit=2).kept.step == AFTER


@pytest.mark.parametrize(("name", "unpack"), [("t.json", bytes), ("t.json.gz", gzip.decompress)])
def test_a_timeline_has_the_events_of_its_source(client, gpt, tmp_path, name, unpack):
    def products_us(events):
        return sorted(event["dur"] for event in events if event["name"] == "aten::mm")

    timeline = client.timeline(gpt, AFTER, run="r")
    assert timeline.kept.step == AFTER
    source = json.loads(recorded(AFTER))["traceEvents"]
    assert products_us(timeline.events()) == pytest.approx(products_us(source), abs=0.002)
    timeline.save(tmp_path / name)
    assert json.loads(unpack((tmp_path / name).read_bytes()))["traceEvents"] == timeline.events()


def test_a_timeline_of_many_pages_is_joined(make_pusher, client, model, monkeypatch):
    count = 400_000
    pusher = make_pusher()
    events = {
        "op": [0] * count,
        "start_ps": [2_000_003_000 * index for index in range(count)],
        "duration_ps": [1_000 * (1 + index**2 % 1_999_993) for index in range(count)],
    }
    op = {"name_string": 1, "type_string": 1}
    pusher.push_steps({"strings": ["", "a"], "lanes": [{}], "ops": [op], "steps": [events]}, 1)
    assert pusher.flush(60)
    call, calls = client.call, []
    monkeypatch.setattr(client, "call", lambda *a, **fields: calls.append(a) or call(*a, **fields))
    assert sum(event["name"] == "a" for event in client.timeline(model).events()) == count
    assert len(calls) > 1
