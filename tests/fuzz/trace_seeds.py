"""Small traces: pieces of the recorded ones, and what no recording here has (GPUs, TPUs)."""

import itertools
import json
import re
import struct

from tests.support import testdata


def varint(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def message(*fields):
    """Serializes pairs of a field's number and its value."""
    out = b""
    for number, value in fields:
        if isinstance(value, int):
            out += varint(number << 3) + varint(value)
        elif isinstance(value, float):
            out += varint(number << 3 | 1) + struct.pack("<d", value)
        else:
            data = value.encode() if isinstance(value, str) else value
            out += varint(number << 3 | 2) + varint(len(data)) + data
    return out


def plane(name, lines, **plane_stats):
    """`lines` maps a name to events, each (name, start_us, duration_us, stats)."""
    types, labels = {}, {}

    def stats(number, values):
        for key, value in values.items():
            label = labels.setdefault(key, len(labels) + 1)
            yield number, message((1, label), ({float: 2, int: 4}.get(type(value), 5), value))

    fields = [(2, name), *stats(6, plane_stats)]
    for index, (line, events) in enumerate(lines.items()):
        encoded = []
        for text, start_us, duration_us, values in events:
            # These two kinds of plane keep their stats with the event's type.
            on_type = name == "/host:metadata" or "hlo_category" in values
            if text not in types:
                types[text] = len(types) + 1
                entry = message((1, types[text]), (2, text), *stats(5, values if on_type else {}))
                fields.append((4, message((1, types[text]), (2, entry))))
            times = (2, start_us * 10**6), (3, duration_us * 10**6)
            own = stats(4, {} if on_type else values)
            encoded.append((4, message((1, types[text]), *times, *own)))
        fields.append((3, message((1, index + 1), (2, line), (3, 10**6), *encoded)))
    for key, label in labels.items():
        fields.append((5, message((1, label), (2, message((1, label), (2, key))))))
    return message((1, message(*fields)))


def program():
    def hlo(number, opcode, dims, *more):
        shape = message((2, 11), (3, bytes(dims)))
        origin = message((1, opcode), (2, f"jit(f)/{opcode}"))
        name = f"{opcode}.{number}"
        return 2, message((1, name), (2, opcode), (3, shape), (7, origin), (35, number), *more)

    window = message((1, message((1, 3), (6, 2))))
    inner = message(
        hlo(1, "parameter", [2, 3]),
        hlo(2, "parameter", [3, 5]),
        hlo(3, "dot", [2, 5], (36, b"\1\2"), (30, message((1, b"\1")))),
        (5, 1),
    )
    outer = message(
        hlo(4, "fusion", [2, 5], (36, b"\1\2"), (38, b"\1")),
        hlo(5, "convolution", [2, 5], (36, b"\1\2"), (15, window), (16, message((4, 1)))),
        hlo(6, "custom-call", [2, 5], (36, b"\1\2"), (28, "__cublas$gemm")),
        (5, 2),
    )
    module = {"Hlo Proto": message((1, message((3, inner), (3, outer))))}
    return plane("/host:metadata", {"": [("jit_f(1)", 0, 0, module)]})


def xspace():
    steps = [("train", 100 * n, 90, {"step_num": n, "_r": 1}) for n in range(2)]

    def host(*events, other=()):
        return plane("/host:CPU", {"python": [*steps, *events], "tf_Compute/1": other})

    for op, inputs, more in [
        ("MatMul", "(float[2,3];float[3,5])", {}),
        ("BatchMatMulV2", "(half[4,2,3];half[4,3,5])", {}),
        ("Einsum", "(float[2,3];float[3,5])", {"equation": "ab,bc->ac"}),
        ("Conv2D", "(float[1,8,8,3];float[3,3,3,4])", {}),
        ("Conv2DBackpropFilter", "(float[1,8,8,3];int32[4];float[1,8,8,4])", {}),
        ("AddV2", "(float[2,1];float[])", {"is_eager": 1}),
    ]:
        memory = {"allocator_name": "cpu", "bytes_allocated": 99, "allocation_bytes": 40}
        memory |= {"tf_op": f"a/{op}", "region_type": "output", "data_type": "float"}
        yield host(
            (f"a/{op}:{op}", 1, 9, {"shape": inputs, **more}),
            ("MemoryAllocation", 2, 0, {**memory, "shape": "[1,8,8,4]", "index_on_host": 0}),
        )
    yield host(
        ("EagerExecute", 1, 50, {"eager_op": "f", "is_func": 1, "_pt": 5, "_p": 1}),
        ("IteratorGetNext:IteratorGetNext", 101, 9, {}),
        ("Iterator::Prefetch", 102, 5, {}),
        other=[
            ("ExecutorState::Process", 5, 40, {"_ct": 5, "_c": 1}),
            ("ExecutorState::ProcessAsync::Start", 6, 1, {"name": "r", "kernel_type": "_Recv"}),
            ("ExecutorState::ProcessAsync::Done", 16, 1, {"name": "r", "kernel_type": "_Recv"}),
            ("PrefetchProduce", 50, 9, {}),
        ],
    )

    def xla(name):
        return {"hlo_op": name, "hlo_module": "jit_f", "program_id": 1, "run_id": 7}

    names = list(enumerate(["fusion.4", "convolution.5", "custom-call.6", "while.1::dot.3"]))
    ops = [(name, 10 * n, 9, xla(name)) for n, name in names]
    call = ("PjitFunction(f)", 1, 50, {})
    yield program() + host(call, other=[*ops, ("end: fusion.4", 60, 1, {})])
    yield program() + plane("/host:CPU", {"a": [call, ("PjitFunction(f)", 60, 5, {})], "b": ops})
    launch = "regs:32 static_shared:8 dynamic_shared:16 grid:4,2,1 block:64,1,1"
    kernel = {"tf_op": "mm:MatMul", "correlation_id": 1, "kernel_details": launch}
    copy = ("MemcpyH2D", 95, 9, {"memcpy_details": "num_bytes:8"})
    for events in [("gemm", 20, 9, kernel), ("ncclKernel", 110, 9, {}), copy], ops:
        yield (
            (program() if events is ops else b"")
            + host(("mm:MatMul", 1, 9, {}), ("cuLaunchKernel", 2, 1, {"correlation_id": 1}))
            + plane(
                "/device:GPU:0",
                {"Stream #7(Compute)": events},
                clock_rate=1500000,
                core_count=80,
                memory_bandwidth=9 * 10**11,
                compute_cap_major=7,
            )
        )
    costs = {"hlo_category": "loop fusion", "tf_op": "jit(f)/add:", "flops": 9, "bytes_accessed": 8}
    core = {
        "Steps": [("4", 0, 40, {}), ("5", 50, 40, {})],
        "XLA Modules": [("jit_f(1)", 0, 90, {"_ct": 12, "_c": 1, "device_offset_ps": 5})],
        "XLA Ops": [("while.1", 0, 90, {"hlo_category": "while"}), ("%fusion.4 = f", 5, 9, costs)],
    }
    tpu = plane("/device:TPU:0", core, device_type_string="TPU v4", peak_teraflops_per_second=2.0)
    yield tpu
    yield host(("Enqueue", 1, 1, {"_pt": 12, "_p": 1})) + tpu


def span(category, name, start_us, duration_us, args=None, pid=1):
    event = {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": 1}
    return event | {"ts": start_us, "dur": duration_us, "args": args or {}}


def faults():
    """The start of each trace that shows a fault of real ones."""
    for path in sorted((testdata.FOLDER / "faults").rglob("*.json")):
        text = re.sub(rb"\n\s*", b"", path.read_bytes()).replace(b'": ', b'":')
        # After the last whole event that fits.
        cut = text.rfind(b"}},", 0, 4000)
        yield text if len(text) <= 4000 else text[:cut] + b"}}]}"


def layers_and_ranks():
    forward = {"Sequence number": 3, "Fwd thread id": 0, "Input Dims": [[2, 3], [3, 5]]}
    backward = {"Sequence number": 3, "Fwd thread id": 1}
    group = {"Collective name": "allreduce", "In msg nelems": 8, "Out msg nelems": 8}
    group |= {"dtype": "Float", "Group size": 2, "Process Group Name": "0", "Seq": 4}
    group |= {"Process Group Description": "dp", "Process Group Ranks": "[0, 1]"}
    events = [
        span("python_function", "nn.Module: Linear_0", 1, 30),
        span("python_function", "model.py(41): forward", 2, 28),
        span("cpu_op", "stepscope.module: h/0/mlp", 3, 20),
        span("cpu_op", "aten::mm", 4, 9, forward),
        span("cpu_op", "autograd::engine::evaluate_function: MmBackward0", 40, 9, backward),
        span("cpu_op", "record_param_comms", 50, 9, group),
        span("cuda_runtime", "cudaLaunchKernel", 51, 1, {"correlation": 1}),
        span("kernel", "ncclDevKernel_AllReduce", 55, 9, {"correlation": 1, **group}, pid=0),
        span("user_annotation", "Optimizer.step#SGD.step", 70, 9),
        span("user_annotation", "Optimizer.step#SGD.step", 170, 9),
    ]
    config = {"pg_name": "0", "pg_desc": "dp", "pg_size": 2, "ranks": [0, 1]}
    header = {"schemaVersion": 1, "distributedInfo": {"rank": 1, "pg_config": [config]}}
    step = span("user_annotation", "ProfilerStep#1", 0, 90)
    yield header | {"traceEvents": events}
    yield header | {"traceEvents": [step, *events]}
    merged = [event | {"pid": f"rank {rank}"} for rank in (0, 1) for event in (step, events[3])]
    yield {"schemaVersion": 1, "traceEvents": merged}


def json_traces():
    steps = [span("user_annotation", f"ProfilerStep#{n}", 100 * n, 90) for n in range(2)]
    recorded = json.loads(testdata.read("torch_convnet/trace.pt.trace.json.gz"))["traceEvents"]
    for event in {event["name"]: event for event in recorded}.values():
        yield {"schemaVersion": 1, "traceEvents": [steps[0], event | {"ts": 1.5, "dur": 9}]}
    ids = {"correlation": 1, "External id": 2}
    launch = {"device": 0, "grid": [4, 2, 1], "block": [64, 1, 1], "registers per thread": 9}
    memory = {"Bytes": 8, "Total Allocated": 8, "Device Type": 1, "Device Id": 0, "Addr": 1}
    shapes = {"Input Dims": [[2, 3], [3, 5]], "Input type": ["float", "float"]}
    yield {
        "schemaVersion": 1,
        "distributedInfo": {"rank": 1},
        "deviceProperties": [{"id": 0, "name": "V100", "computeMajor": 7, "numSms": 80}],
        "traceEvents": [
            *steps,
            span("cpu_op", "aten::matmul", 1, 20, shapes),
            span("cpu_op", "aten::mm", 2, 9, ids | shapes),
            span("cuda_runtime", "cudaLaunchKernel", 3, 1, ids),
            span("kernel", "void gemm<float>(int)", 80, 30, ids | launch, pid=0),
            span("gpu_memcpy", "Memcpy HtoD (Pinned)", 120, 5, {"device": 0}, pid=0),
            span("user_annotation", "gloo:all_reduce", 130, 9),
            span("user_annotation", "enumerate(DataLoader)#_Iter.__next__", 101, 9),
            {"ph": "i", "name": "[memory]", "pid": 1, "tid": 1, "ts": 4, "args": memory},
        ],
    }
    recorded = json.loads(testdata.read("ort_convnet/profile.ort.json.gz"))
    run = next(event for event in recorded if event["name"] == "model_run")
    for event in {event["name"]: event for event in recorded}.values():
        yield [event | {"ts": run["ts"] + 1}, run]
    lanes = ["/job:a/gpu:0", "/gpu:0/stream:all", "/gpu:0/memcpy"]
    yield {
        "traceEvents": [
            {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": f"{lane} Compute"}}
            for pid, lane in enumerate(lanes)
        ]
        + [
            span("Op", op, 9 * pid, 5, {"name": "a", "op": op, "input0": "x:1"}, pid)
            for pid, op in enumerate(["RecvTensor", "MatMul", "MEMCPYHtoD"])
        ]
    }


def json_texts():
    for trace in itertools.chain(json_traces(), layers_and_ranks()):
        yield json.dumps(trace, separators=(",", ":")).encode()
    yield from faults()
