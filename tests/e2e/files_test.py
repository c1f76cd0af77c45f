"""Files that are broken, packed with zstd, piped, or of other profilers."""

import gzip
import json
import sqlite3
import subprocess

import pytest

from tests.e2e.harness.kineto import FAULTS, MI300X, PUBLIC_JOBS, KinetoTrace, needs_public_jobs
from tests.e2e.harness.programs import error_line, output
from tests.e2e.harness.steps import commit, listed_steps, note_counts
from tests.support import big_trace, pb, testdata


def amd_trace():
    """3 steps of 1,000 us, each with a kernel of 600 us."""
    trace = KinetoTrace(MI300X, call="hipLaunchKernel")
    for step in range(3):
        at = 1000 * step
        trace.step(step, at, 1000)
        trace.launch("aten::mm", at + 10, "Cijk", at + 50, 600, args={"blocks per SM": "WORD"})
    return trace


def zstd(data, *flags):
    return subprocess.run(
        ["zstd", "-q", *flags], input=data, capture_output=True, check=True
    ).stdout


def summary(client, model):
    return client.GetSummary(selector={"model": model})


def assert_steps(client, model, compute_us, **notes):
    """Three steps of 1,000 us, with just these notes about their JSON."""
    assert [step.duration_us for step in listed_steps(client, model)] == [1000] * 3
    reply = summary(client, model)
    assert reply.breakdown.compute_us + reply.breakdown.communication_us == compute_us
    counts = note_counts(reply)
    assert counts.get(pb.NOTE_CODE_JSON_REPAIRED) == notes.get("repaired")
    assert counts.get(pb.NOTE_CODE_JSON_UNCLOSED) == notes.get("unclosed")


def trace_request(model, data):
    return pb.PushRequest(source={"model": model}, trace={"data": data})


def test_an_empty_value(cli, client, model):
    cli("push", "--model", model, FAULTS / "empty_value.json")
    assert_steps(client, model, 900, repaired=1)


@pytest.mark.parametrize("word", ["inf", "-nan", "Infinity", "N/A", "", r'"C:\dir"'])
def test_a_value_that_is_not_json(cli, client, model, word):
    text = amd_trace().text().replace('"WORD"', word)
    cli("push", "--model", model, "-", input=text)
    assert_steps(client, model, 600, repaired=3)
    commit(client, [trace_request(f"{model}-raw", text.encode())])
    assert_steps(client, f"{model}-raw", 600, repaired=3)


@pytest.mark.parametrize("end", ["", ",\n"])
def test_an_array_without_its_closing_bracket(cli, client, model, end):
    cli("push", "--model", model, "-", input=json.dumps(amd_trace().events)[:-1] + end)
    assert_steps(client, model, 600, unclosed=1)


def test_a_timeline_without_its_closing_bracket(cli, client, model):
    events = [
        {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "/device:CPU:0 Compute"}},
        {"ph": "X", "cat": "Op", "pid": 1, "ts": 5, "dur": 20, "args": {"name": "a", "op": "Relu"}},
    ]
    cli("push", "--model", model, "-", input=json.dumps(events)[:-1])
    reply = summary(client, model)
    assert reply.breakdown.compute_us == 20
    assert note_counts(reply)[pb.NOTE_CODE_JSON_UNCLOSED] == 1


def test_what_is_cut_elsewhere_is_refused(cli, model):
    trace = amd_trace()
    for text in (trace.text()[:-2], json.dumps(trace.events)[:-2]):
        line = error_line(cli.run("push", "--model", model, "-", input=text))
        assert f"standard input: invalid JSON at byte {len(text)}: the text is cut short" in line


def frames(data):
    """As pzstd writes them: each after a skippable frame."""
    skippable = b"\x50\x2a\x4d\x18\x04\x00\x00\x00size"
    return b"".join(skippable + zstd(data[at : at + 999]) for at in range(0, len(data), 999))


@pytest.mark.parametrize(
    "pack", [zstd, frames, lambda data: zstd(data, "--long=31"), gzip.compress, bytes]
)
def test_packing_and_standard_input_change_nothing(cli, client, model, tmp_path, pack):
    data = amd_trace().text().encode() + b" " * 3_000_000 * (pack is not frames)
    path = tmp_path / "trace"
    path.write_bytes(pack(data))
    cli("push", "--model", model, path)
    with path.open("rb") as file:
        assert "3 duplicates" in cli("push", "--model", model, "-", stdin=file)
    assert_steps(client, model, 600)
    commit(client, [trace_request(f"{model}-raw", pack(data))])
    assert_steps(client, f"{model}-raw", 600)


def test_the_names_of_zstd_files_say_what_those_of_others_do(cli, model, tmp_path):
    (tmp_path / "a.xplane.pb.zst").write_bytes(zstd(testdata.read("jax_mlp/trace.xplane.pb.gz")))
    (tmp_path / "a.trace.json.gz").write_bytes(gzip.compress(b'{"traceEvents": []}'))
    (tmp_path / "graph.pb.zst").write_bytes(zstd(testdata.read("mlp/graph.pb.gz")))
    (tmp_path / "node7.123.pt.trace.json.zst").write_bytes(zstd(amd_trace().text().encode()))
    result = cli.run("push", "--model", model, tmp_path)
    assert "and the graph" in output(result)
    assert "made from the .xplane.pb beside them: a.trace.json.gz" in result.stderr
    assert "node7" in cli("workers", model)


def test_a_packed_trace_gives_the_same_table(cli, client, model, tmp_path):
    trace = amd_trace().write(tmp_path / "trace.json")
    packed = tmp_path / "trace.steps"
    packed.write_bytes(subprocess.check_output([cli.program, "pack", trace]))
    cli("push", "--model", model, packed)
    cli("push", "--model", f"{model}-whole", trace)
    assert_steps(client, model, 600)
    assert summary(client, model).peak_gflops_per_second == 1_307_400
    tables = [
        client.GetOpTable(selector={"model": name}).rows for name in (model, f"{model}-whole")
    ]
    assert tables[0] == tables[1]


@pytest.mark.parametrize(
    ("path", "cause"),
    [(FAULTS / "merged_steps.json", "merges"), (testdata.FOLDER / "gpu_step.json", "no trace of")],
)
def test_what_cannot_be_packed(cli, path, cause):
    assert cause in error_line(cli.run("pack", path))


def test_a_step_from_standard_input(cli, model):
    with (testdata.FOLDER / "mlp/step-001.run_metadata.pb.gz").open("rb") as file:
        assert "Pushed 1 step " in cli("push", "--model", model, "-", stdin=file)


def test_standard_input_that_is_empty_or_named_twice(cli, model):
    push = ("push", "--model", model, "-")
    assert "standard input: it is empty" in error_line(cli.run(*push, input=""))
    assert "only once" in error_line(cli.run(*push, "-", input="{}"))


def test_damaged_zstd(cli, client, model, tmp_path):
    packed = zstd(amd_trace().text().encode())
    bad_checksum = packed[:-1] + bytes([packed[-1] ^ 1])
    for data, cause in [(packed[:-9], "truncated zstd"), (bad_checksum, "corrupt zstd")]:
        (tmp_path / "trace").write_bytes(data)
        assert cause in error_line(cli.run("push", "--model", model, tmp_path / "trace"))
        (ack,) = client.push_all([trace_request(model, data)])
        assert "zstd data is damaged or cut short" in ack.reason


def test_zstd_is_unpacked_no_further_than_the_limits(cli, serve, model, tmp_path):
    bomb = zstd(amd_trace().text().encode()) + zstd(b" " * (64 << 20)) * 1024
    (tmp_path / "trace").write_bytes(bomb)
    result = cli.run("push", "--model", model, "--max-file-bytes", "2MiB", tmp_path / "trace")
    assert "larger than 2097152 bytes unpacked" in error_line(result)
    _, client = serve("--max-trace-bytes", "16MiB")
    (ack,) = client.push_all([trace_request(model, bomb)])
    assert "--max-trace-bytes" in ack.reason


def test_a_large_file_is_read_in_pieces_and_known_again(cli, client, model, tmp_path):
    copies = big_trace.copies_for(20 << 20)
    text = b"".join(big_trace.pieces(copies))
    (tmp_path / "plain.json").write_bytes(text)
    packed = gzip.compress(text, 1)
    (tmp_path / "whole.gz").write_bytes(packed)
    (tmp_path / "cut.gz").write_bytes(packed[:-100])
    (tmp_path / "cut.json").write_bytes(text[:-1000])

    def error(name, *flags):
        return error_line(cli.run("push", "--model", model, *flags, tmp_path / name))

    assert "truncated gzip data" in error("cut.gz")
    assert f"byte {len(text) - 1000}: the text is cut short" in error("cut.json")
    assert "unpacked (--max-file-bytes)" in error("whole.gz", "--max-file-bytes", "16MiB")
    for name in ("plain.json", "whole.gz"):
        cli("push", "--model", model, tmp_path / name)
    # A pipe is read whole, and must give the same digest.
    with (tmp_path / "plain.json").open() as file:
        cli("push", "--model", model, "-", stdin=file)
    assert summary(client, model).steps == 5 * copies


def database(schema):
    connection = sqlite3.connect(":memory:")
    connection.execute(schema)
    return connection.serialize()


def perfetto(category):
    """Two packets of sequence 1. The second has a track event of `category`."""
    event = b"\xb2\x01" + bytes([len(category)]) + category
    return b"\n\x04\x18\x01\x50\x01\n" + bytes([len(event) + 4, 0x50, 1, 0x5A, len(event)]) + event


OTHERS = {
    "rocprof": [
        b'{"rocprofiler-sdk-tool":[{"metadata":{"pid":7,"node":{"id":1}},"agents":[]}]}',
        b'{ "traceEvents":[{}\n,{"args":{"name":"CPU HIP API"},"ph":"M","name":"process_name"}]}',
        b'"Index","KernelName","gpu-id","queue-id"\n0,"saxpy",0,0\n',
        b"Dispatch_ID,GPU_ID,Queue_ID,PID,TID\n1,4,1,7,7\n",
        b'"Kind","Agent_Id","Queue_Id","Kernel_Id"\n"KERNEL_DISPATCH",1,1,42\n',
        b'"Domain","Function","Process_Id"\n"HIP_RUNTIME_API","hipMalloc",7\n',
        b'"Name","Calls","TotalDurationNs","AverageNs","Percentage"\n"saxpy",1,5,5,100\n',
        database('CREATE TABLE "rocpd_metadata_0a1b" (id INTEGER, tag TEXT, value TEXT)'),
        perfetto(b"kernel_dispatch"),
    ],
    "Nsight Systems": [
        b"NVIDIA Tegra Profiler Report 2025@3@1@90-253135822126v0.\n\x0bLocal (CLI)",
        database("CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT)"),
        b'{"Type":79,"CudaEvent":{"startNs":"1","endNs":"2"}}\n{"Type":79}\n',
        b'{"type":"String","id":"0","value":"[Unknown]"}\n',
        b'{"data":["[Unknown]","[Max depth]"]}\n',
        b"Time (%),Total Time (ns),Instances,Name\n100,5,1,saxpy\n",
    ],
    "Nsight Compute": [b"NVR\x00\x02\x00\x00\x00\x08\x07"],
    "Perfetto": [perfetto(b"rendering")],
}


@pytest.mark.parametrize(
    ("profiler", "data"),
    [(profiler, data) for profiler, files in OTHERS.items() for data in files],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_profilers_file_is_refused_by_name(cli, client, model, tmp_path, profiler, data):
    refusal = f"a file of {profiler}, which Stepscope does not read; record the job with"
    (tmp_path / "out").write_bytes(data)
    assert refusal in error_line(cli.run("push", "--model", model, tmp_path / "out"))
    assert f"out is {refusal}" in error_line(cli.run("push", "--model", model, tmp_path))
    (ack,) = client.push_all([trace_request(model, data)])
    assert refusal in ack.reason

    amd_trace().write(tmp_path / "trace.json")
    result = cli.run("push", "--model", model, tmp_path)
    assert "Pushed 3 steps" in output(result)
    assert f"does not read: out ({profiler})" in result.stderr


def test_other_tables_are_not_named_after_a_profiler(cli, model, tmp_path):
    for data in (database("CREATE TABLE runs (id)"), b"Name,Calls\na,1\n", b'{"data":["a"]}'):
        (tmp_path / "out").write_bytes(data)
        assert "not recognised" in error_line(cli.run("push", "--model", model, tmp_path / "out"))


def test_an_older_rocm_copy_in_an_xspace(cli, client, model):
    cli("push", "--model", model, FAULTS / "rocm_copy.xplane.pb")
    breakdown = summary(client, model).breakdown
    assert (breakdown.compute_us, breakdown.copy_us) == (600, 400)


@needs_public_jobs
def test_jax_on_older_rocm_has_its_stated_times(cli, client, model):
    cli("push", "--model", model, PUBLIC_JOBS / "xplane/jax_conv_legacy.xplane.pb")
    table = client.GetOpTable(selector={"model": model}, side=pb.SIDE_DEVICE, exclude_idle=True)
    for kind, stated_us in [(pb.OP_KIND_COMPUTE, 3586), (pb.OP_KIND_COPY, 889)]:
        time_us = sum(row.self_time_us for row in table.rows if row.kind == kind)
        assert time_us == pytest.approx(stated_us, abs=1)
