"""A real GPT-2's layers and shapes, against PyTorch's own figures."""

import json
import statistics
import sys

import pytest

from tests.support.process import free_port

MODULE = ("-m", "tests.frameworks.gpt_jobs")


@pytest.fixture(scope="module")
def job(run):
    def job(model, *arguments, ranks=1):
        launcher = (
            *("-m", "torch.distributed.run", "--nproc-per-node", ranks),
            *("--master-addr", "127.0.0.1", "--master-port", free_port()),
        )
        command = (sys.executable, *(launcher if ranks > 1 else ()), *MODULE, *arguments)
        return json.loads(run(*command, MODEL=model, STEPSCOPE_RUN="r", GLOO_SOCKET_IFNAME="lo"))

    return job


@pytest.fixture(scope="module")
def ranged(job):
    return job("ranged", "ranges")


def by_name(client, model, group_by, **options):
    table = client.op_table(model, group_by=group_by, run="r", exclude_idle=True, **options)
    return {row.name: row for row in table.rows}


@pytest.mark.parametrize("block", range(4))
def test_a_blocks_passes_agree_with_ranges_around_them(ranged, client, block):
    ratios = {"forward": [], "backward": []}
    for index, step in enumerate(range(2, 15, 2)):
        rows = client.step("ranged", step, group_by="pass", scope=f"transformer/h/{block}").rows
        assert {row.name for row in rows} == ratios.keys()
        for row in rows:
            range_us = ranged["times_us"][f"{row.name}-{block}"][index]
            ratios[row.name].append(row.self_time.new_us / range_us)
    # A busy machine may take the core away just outside a range.
    assert list(map(statistics.median, ratios.values())) == pytest.approx([1, 1], abs=0.05)


def test_shapes_agree_with_key_averages(ranged, client):
    rows = by_name(client, "ranged", "shape").values()
    assert {
        row.input_shapes: [row.occurrences, row.self_time_us]
        for row in rows
        if row.op_name == "aten::mm"
    } == {shapes: pytest.approx(figures, abs=0.1) for shapes, figures in ranged["shapes"].items()}


@pytest.mark.parametrize(
    ("group_by", "options"),
    [
        ("name_scope", {}),
        ("name_scope", {"scope_depth": 4, "fold_layers": True}),
        ("scope_and_op", {}),
        ("shape", {}),
        ("pass", {}),
    ],
)
@pytest.mark.usefixtures("ranged")
def test_groups_add_up_to_the_op_table(client, group_by, options):
    ops, groups = by_name(client, "ranged", "op"), by_name(client, "ranged", group_by, **options)
    assert len(groups) > 2
    assert sum(row.self_time_us for row in groups.values()) == pytest.approx(
        sum(row.self_time_us for row in ops.values())
    )


@pytest.mark.tried_twice
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_doctor_names_the_layer_that_became_slower(job, client, direction):
    model = f"slowed-{direction}-{free_port()}"
    delay_s = job(model, "slowed", direction)["delay_s"]
    findings = client.findings(model).findings
    [finding] = [each for each in findings if each.kind == "slowdown" and each.layer]
    assert (finding.layer.scope, finding.layer.pass_) == ("transformer/h/3/mlp", direction)
    assert f"in `transformer/h/3/mlp`, {direction}" in finding.message
    assert finding.layer.self_time.change_us == pytest.approx(delay_s * 1e6, rel=0.3)
    assert finding.kept_step_before < 48 <= finding.kept_step


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_what_checkpointing_recomputes_is_its_layers_backward(job, client, is_reentrant):
    model = f"checkpointed-{is_reentrant}"
    job(model, "checkpointed", is_reentrant)

    def calls(block):
        scope = f"transformer/h/{block}/mlp/c_fc"
        ops = by_name(client, model, "op", scope=scope)
        return [ops[name].occurrences for name in ("aten::addmm", "aten::mm")]

    # Two traced steps. Backward has a product for the weights and one for the input.
    assert (calls(0), calls(1)) == ([2, 4], [4, 4])
    plain, again = (
        by_name(client, model, "pass", scope=f"transformer/h/{block}/mlp/c_fc") for block in (0, 1)
    )
    assert again["forward"].flops == pytest.approx(plain["forward"].flops)
    assert again["backward"].flops == pytest.approx(plain["backward"].flops * 3 / 2, rel=0.01)


def test_ddp_and_torch_compile(job, client):
    without, with_hook = job("compiled", "compiled_ddp", ranks=2)
    assert with_hook == without and min(without) > 0
    for worker in ("rank-0", "rank-1"):
        for block in range(4):
            # Three products for each of four linear layers, in the steps after the first.
            selection = {"scope": f"transformer/h/{block}", "workers": [worker]}
            ops = by_name(client, "compiled", "op", skip_warmup=True, **selection)
            assert ops["aten::addmm"].occurrences + ops["aten::mm"].occurrences == 2 * 12
    assert by_name(client, "compiled", "name_scope").keys() >= {"transformer", "lm_head"}
