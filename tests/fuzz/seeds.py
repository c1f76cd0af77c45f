"""Writes FOLDER/NAME/, the first inputs of each fuzzer, and FOLDER/NAME.dict, its words.

tools/env python -m tests.fuzz.seeds FOLDER
"""

import contextlib
import gzip
import hashlib
import re
import sqlite3
import sys
import tempfile
import zlib
from pathlib import Path

from google.protobuf import json_format, text_format

from tests.fuzz import trace_seeds
from tests.support import format1, pb, testdata

ROOT = Path(__file__).parents[2]
SEPARATOR = b"\n--\n"  # As in fuzzer.cc.
MAX_SEED_BYTES = 4096


def one_op(step, name):
    """A RunMetadata with only the op `name` and those that feed it."""
    nodes = {node.name: node for graph in step.partition_graphs for node in graph.node}
    names = [name, *(text.lstrip("^").split(":")[0] for text in nodes[name].input[:3])]
    small = pb.RunMetadata()
    for lane in step.step_stats.dev_stats:
        if records := [record for record in lane.node_stats if record.node_name in names]:
            small.step_stats.dev_stats.add(device=lane.device, node_stats=records[:5])
    small.partition_graphs.add(node=[nodes[name] for name in names if name in nodes])
    small.cost_graph.node.extend(node for node in step.cost_graph.node if node.name in names)
    return small


def run_metadata():
    seen = set()
    for case in "convnet", "transformer", "distributed", "rnn_loop":
        step = pb.RunMetadata.FromString(testdata.read(f"{case}/step-000.run_metadata.pb.gz"))
        for node in (node for graph in step.partition_graphs for node in graph.node):
            if node.op not in seen:
                seen.add(node.op)
                yield one_op(step, node.name)
    yield pb.RunMetadata(step_stats=testdata.gpu_step())
    transfer = "[8B] [1.0Mb/s] edge_1_a from /job:ps/task:0/cpu:0 to /job:w/task:0/gpu:0"
    records = [
        {"node_name": "RecvTensor", "timeline_label": transfer, "all_end_rel_micros": 3},
        {"node_name": "a:MatMul#id=1#@@gemm", "all_start_nanos": 7, "all_end_rel_nanos": 900},
        {"node_name": "Iterator::Map", "all_start_micros": 1, "all_end_rel_micros": 9},
    ]
    lanes = "/host:CPU", "/job:w/task:0/gpu:0", "/gpu:0/stream:", "/gpu:0/stream:7<MemcpyH2D>"
    graph = {"node": [{"name": "a", "op": "MatMul", "input": ["b:1", "^c"]}]}
    for lane in lanes:
        yield pb.RunMetadata(
            step_stats={"dev_stats": [{"device": lane, "node_stats": records}]},
            function_graphs=[{"partition_graphs": [graph], "pre_optimization_graph": graph}],
        )


def zstd(data):
    """A frame of one raw block. It has no checksum, so mutations get through."""
    block = (len(data) << 3 | 1).to_bytes(3, "little")
    return b"\x28\xb5\x2f\xfd\xa0" + len(data).to_bytes(4, "little") + block + data


def neutral_steps():
    kernel = {"kernel_string": 4, "grid": [1, 2, 3], "block": [4, 5, 6], "registers_per_thread": 8}
    usage = {"flops": 9, "bytes_accessed": 9, "allocated_bytes": 8, "peak_bytes": 8}
    events = {"op": [0, 0, 1, 1], "lane": [0, 0, 1, 1], "execution": [0, 0, 1, 1]}
    events |= {"start_ps": [0, 10, 50, 900], "duration_ps": [800, 20, 100, 200]}
    extras = {"allocator_peaks": [{"name_string": 3, "bytes": 8}], "borrowed_events": 1}
    return pb.Steps(
        strings=["", "a", "MatMul", "/device:GPU:0", "gemm"],
        lanes=[{"side": pb.SIDE_HOST, "nests": True}, {"side": pb.SIDE_DEVICE, "device_string": 3}],
        ops=[
            {"name_string": 1, "type_string": 2, "outputs": [{"dtype": 1, "dims": [2]}], **usage},
            {"name_string": 1, "type_string": 2, **kernel},
        ],
        steps=[events, {"step": 1, "begin_ps": 0, "end_ps": 1000, **events, **extras}],
    )


def requests():
    time = {"seconds": 1_700_000_000, "nanos": 5000}
    head = {"source": {"model": "m", "run": "r", "worker": "w", "labels": {"k": "v"}}}
    head |= {"stream_id": "s", "sequence": 1, "step": 2, "time": time}
    device = {"type": "GPU", "frequency": 1500, "num_cores": 80, "bandwidth": 9 * 10**8}
    device |= {"environment": {"architecture": "7.0"}, "peak_gflops_per_second": 9}
    head["source"]["start_time"] = time
    trace = next(trace_seeds.xspace())
    entry = '{"process_group": ["0", "dp"], "profiling_name": "gloo:all_reduce", "retired": false, '
    entry += '"collective_seq_id": 3, "input_sizes": [[8]], "input_dtypes": ["Float"]}'
    frames = [{"function": "f", "file": "a.py", "line": 1}]
    stall = {
        "threads": [{"frames": frames}],
        "recorder_dumps": [b'{"entries": [%s]}' % entry.encode()],
    }
    ending = {"state": pb.RUN_STATE_FAILED, "exception": "E: e", "frames": frames}
    call = {"kind": pb.COLLECTIVE_KIND_ALL_REDUCE, "group_size": 2, "bytes": 8, "duration_ps": 5000}
    with_collectives = pb.PushRequest(steps=neutral_steps()).steps
    with_collectives.steps[0].collectives.add(**call)
    with_collectives.steps[0].collectives.add(**call, start_ps=9000)
    with_calls = neutral_steps()
    with_calls.calls.MergeFrom(
        pb.Calls(scope_string=[1, 2], source_string=[4, 0], input_shapes_string=[0, 3])
    )
    with_calls.steps[0].call.extend([1, 2, 1, 0])
    with_calls.steps[0].launch.extend([1, 2, 1, 2])
    parts = {"duration_us": 9, "tokens": 8, "input_us": 2, "between_steps_us": 1, "shared_us": 1}
    timings = {
        "steps": [{**parts, "compilation_us": 1, "location": "f (a.py:1)"}],
        "phases": [{"name": "eval", "duration_us": 5, "time": time}],
        "loop": {"end_time": time, "flops_per_token": 6, "peak_tflops": 9, "devices": 2},
        "plan": {"last_index": 1, "next_index": 5},
        "capture": {"id": 1, "steps": 2, "reason": "no", "first_index": 3},
    }
    hung = {**stall, "still_us": 9e7, "limit_us": 1e7}
    for payload in (
        {"timings": timings},
        {"timings": {"heartbeat": {"period_us": 5e6, "age_us": 9e7, "step": 4, "stall": hung}}},
        {"steps": with_calls},
        {"trace": {"data": zstd(trace)}},
        {"timings": {"heartbeat": {"period_us": 5e6, "stall": stall, "ending": ending}}},
        {"steps": with_collectives},
        {"step_stats": testdata.gpu_step(), "graph": {"node": [{"name": "a"}]}, "device": device},
        {"run_metadata": next(run_metadata())},
        {"steps": neutral_steps()},
        {"steps": neutral_steps(), "device": device},
        {"timings": {"steps": [{"step": 1, "duration_us": 9, "examples": 8, "time": time}, {}]}},
        {"trace": {"data": trace, "input_wait_us": 5}},
        {"trace": {"data": gzip.compress(trace, mtime=0), "format": pb.TRACE_FORMAT_XSPACE}},
    ):
        request = pb.PushRequest(**head, **payload).SerializeToString(deterministic=True)
        yield from (request, zlib.compress(request), gzip.compress(request, mtime=0) * 2)


def rows_of(fixture):
    """Gives a function that selects a few rows of that store."""
    store = sqlite3.connect(":memory:")
    store.deserialize(testdata.read(f"{fixture}/stepscope.db.gz"))
    return lambda columns, table: store.execute(f"SELECT {columns} FROM {table} LIMIT 4").fetchall()


def of_model(model):
    return f"WHERE run_id = (SELECT id FROM runs WHERE CAST(model AS TEXT) = '{model}')"


def stored_in_format_2():
    select = rows_of("store-v2")

    def values(block):
        return block[1:-4]

    def blocks(columns, table):
        return [list(map(values, row)) for row in select(columns, table)]

    of_gpt = of_model("gpt")
    catalog = [row[0] for row in blocks("data", f"chunks {of_gpt} AND kind = 2 ORDER BY number")]
    for kind, rows, more in [
        (b"run", blocks("state", "runs"), []),
        (b"worker", blocks("state", "workers"), []),
        (b"summary", blocks("data", f"summaries {of_gpt}"), []),
        (b"steps", blocks("data", f"step_blocks {of_gpt}"), []),
        (b"record", blocks("head, events", "records WHERE length(events) = 0"), []),
        (b"record", blocks("head, events", f"kept_steps {of_gpt}"), catalog),
        (b"calculator", blocks("data", f"calculators {of_gpt}"), catalog),
        (b"traces", blocks("data", f"kept_traces {of_gpt}"), []),
        (b"kept", blocks("data", "kept_step_lists"), []),
        (b"words", blocks("data", "last_words"), []),
    ]:
        yield from (SEPARATOR.join([kind, *row, *more]) for row in rows)

    # These two hold blocks with checksums of their own.
    for [row] in blocks("data", "collectives"):
        reader = format1.Reader(row)
        figures = b"".join(trace_seeds.varint(reader.unsigned()) for _ in range(6))
        yield SEPARATOR.join([b"collectives", figures, values(reader.text())])
    for [row] in blocks("data", f"kept_traces {of_gpt}"):
        reader = format1.Reader(row)
        reader.unsigned(), reader.optional(reader.signed), reader.signed(), reader.rounded()
        yield SEPARATOR.join([b"times", values(reader.text()), *catalog])


def stored():
    yield from stored_in_format_2()
    select = rows_of("store-v1")
    for table, column in {
        "runs": "state",
        "workers": "state",
        "streams": "sequences",
        "records": "head",
    }.items():
        for [block] in select(column, table):
            yield f"old {table}".encode() + SEPARATOR + block[:-4]

    def values(table, column, block):
        content = format1.content_of_old(table, column, block)
        if isinstance(content, bytes):
            return content
        return trace_seeds.varint(content.ByteSize()) + content.SerializeToString()

    def blocks(table, columns, where=""):
        """Rows of blocks, less their formats and checksums."""
        rows = select(", ".join(columns), f"{table} {where}")
        return [[values(table, *pair) for pair in zip(columns, row, strict=True)] for row in rows]

    of_gpu = of_model("gpu")
    catalog = [
        row[0] for row in blocks("chunks", ["data"], f"{of_gpu} AND kind = 2 ORDER BY number")
    ]
    for kind, rows, more in [
        (b"run", blocks("runs", ["state"]), []),
        (b"worker", blocks("workers", ["state"]), []),
        (b"stream", blocks("streams", ["sequences"]), []),
        (b"summary", blocks("summaries", ["data"]), []),
        (b"steps", blocks("step_blocks", ["data"]), []),
        (b"record", blocks("records", ["head", "events"], "WHERE length(events) = 0"), []),
        (b"record", blocks("records", ["head", "events"], of_gpu), catalog),
        (b"calculator", blocks("calculators", ["data"], of_gpu), catalog),
    ]:
        yield from (SEPARATOR.join([kind, *row, *more]) for row in rows)
    graph = next(run_metadata()).partition_graphs[0].SerializeToString(deterministic=True)
    for kind in b"graph", b"costs":
        yield kind + SEPARATOR + trace_seeds.varint(len(graph)) + graph


def sqlite_files():
    """A database with free pages, and its log."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a.db")
        with contextlib.closing(sqlite3.connect(path)) as store:
            store.executescript(
                "PRAGMA page_size = 512; CREATE TABLE a AS SELECT zeroblob(2000);"
                "PRAGMA journal_mode = WAL; DELETE FROM a;"
            )
            yield Path(f"{path}-wal").read_bytes()
        yield path.read_bytes()


def files():
    step = next(run_metadata())
    trace = next(trace_seeds.json_texts())
    yield from (next(trace_seeds.xspace()), trace, zstd(trace[:50]) + zstd(trace[50:]))
    yield gzip.compress(step.SerializeToString(deterministic=True), mtime=0)
    yield b'"Kind","Agent_Id","Queue_Id","Kernel_Name","Start_Timestamp","End_Timestamp"'
    for message in step, step.step_stats, step.partition_graphs[0], neutral_steps():
        yield message.SerializeToString(deterministic=True)
        yield json_format.MessageToJson(message, indent=None).encode()
        yield text_format.MessageToString(message, as_one_line=True).encode()


def texts():
    families = {
        "tokens": [f"# jobs\nci push,read res*,[a-c]? sha256:{'0f' * 32}\r\n", "Bearer abc"],
        "http": [
            "selector.model=m\nselector.labels.k=v\nselector.workers=a\nselector.start_time=90m",
            "side=device\nexclude_idle=true\ncdf_cutoff=0.5\npage_size=9\nsort_by=SORT_KEY_NAME",
            "selector.end_time=2024-01-02T03:04:05Z\nselector.start_time=1700000000000",
            "Host=[::1]:7421\nOrigin=http://localhost:7421\nSec-Fetch-Site=same-origin",
            "Accept-Encoding=br, gzip;q=0.5\ntable=series.points",
            "selector.start_time=now-1w2d3h",
        ],
        "argument": [
            "2024-01-02T03:04:05+01:00",
            "2024-01-02",
            "1d12h",
            "3:9",
            "k=v",
            "5%",
            "7",
            "2w",
            "1.5s",
            "127.0.0.1:7420",
            "[::1]:0",
            "1700000000000000.3",
            "50.9fe3",
            "https://[::1]:8443/hooks/a?b=c",
            "^step\\[(DECODE|\\d+)",
        ],
        "name": [
            "/job:ps/replica:0/task:1/device:GPU:0/stream:7<MemcpyH2D>",
            "Channel_from_/job_a/task_0/cpu_0_to_/job_b/device_GPU_1",
            "host_1.1700000000.pt.trace.json.gz",
            "rank-3_step-007.xplane.pb",
            "\x1b[0m\u202e\u4e16",
        ],
        "scope": ["h/*/mlp\nh/3/mlp/fc_1", "**/layer_*/**/a*n\nenc/layer_12/x/attn", "(root)\n"],
    }
    for family, values in families.items():
        for value in values:
            yield family.encode() + SEPARATOR + value.encode()


def serialized_run_metadata():
    return (step.SerializeToString(deterministic=True) for step in run_metadata())


# Each fuzzer's seeds, and the sources whose string literals are its words.
FUZZERS = {
    "file": (files, "client/cli/files core/import/other_profilers"),
    "json": (
        trace_seeds.json_texts,
        "core/import/kineto core/import/ort core/import/timeline core/import/json core/cost/torch",
    ),
    "request": (requests, "core/cost/hardware core/import/flight_recorder"),
    "sqlite": (sqlite_files, ""),
    "step_stats": (serialized_run_metadata, "core/import/stepstats core/import/op_kind core/cost"),
    "stored": (stored, "core/record"),
    "text": (
        texts,
        "client/cli/files/file_names client/cli/arguments service/http/parameters "
        "service/http/message core/model",
    ),
    "xspace": (trace_seeds.xspace, "core/import/xspace core/cost/contraction core/cost/element"),
}
NUMBERS = ["-1", "1e308", "1e-320", "nan", "inf", str(2**31), str(2**32), str(2**63 - 1), "9e12"]


def words(prefixes):
    found = set(NUMBERS)
    for prefix in prefixes.split():
        for source in [*ROOT.glob(f"{prefix}*.cc"), *ROOT.glob(f"{prefix}/*.cc")]:
            if "test" not in source.name:
                code = re.sub(r"(?m)^#.*", "", source.read_text())
                found.update(re.findall(r'"((?:[^"\\\n]|\\.)*)"', code))
    return sorted(word for word in found if re.fullmatch(r"[ -\[\]-~]{1,40}", word))


def main():
    folder = Path(sys.argv[1])
    for name, (seeds, sources) in FUZZERS.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.dict").write_text("".join(f'"{word}"\n' for word in words(sources)))
        for seed in seeds():
            if len(seed) <= MAX_SEED_BYTES:
                (folder / name / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


if __name__ == "__main__":
    main()
