"""Pushes and queries with whichever `stepscope` is on the path. See released_clients_test.py."""

import json
import sys
from pathlib import Path

import stepscope

server = sys.argv[1]
run_metadata, steps, trace = (Path(name).read_bytes() for name in sys.argv[2:])

with stepscope.Pusher("m", server=server) as pusher:
    pusher.push(run_metadata, step=0)
    pusher.push_steps(steps, step=1)
    pusher.push_trace(trace, step=2)
    for step in range(3):
        pusher.push_timing(step, (step + 1) / 4, examples=30)
    if not pusher.flush(60):
        sys.exit(str(pusher.stats))

with stepscope.Client(server) as client:
    table = client.op_table("m", exclude_idle=True)
    summary = client.summary("m")
answers = {
    "steps": table.steps,
    "ops": {row.name: [row.occurrences, row.self_time_us] for row in table.rows},
    "examples_per_second": summary.examples_per_second,
}
print(json.dumps(answers))
