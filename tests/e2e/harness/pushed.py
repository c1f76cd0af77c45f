"""Pushes files as a user would, and asks the command line about them."""

from tests.e2e.harness.kineto import KinetoTrace
from tests.e2e.harness.steps import note_counts
from tests.support import pb

PARTS = ("compute", "communication", "copy", "input", "idle", "unknown")


class Pushed:
    """`inputs` are paths, flags, or traces to be written to `folder` first."""

    def __init__(self, cli, model, folder, *inputs):
        self.cli, self.model = cli, model
        arguments = [
            each.write(folder / f"trace-{i}.json") if isinstance(each, KinetoTrace) else each
            for i, each in enumerate(inputs)
        ]
        result = cli.run("push", "--model", model, *arguments)
        assert result.returncode == 0, result.stderr
        self.output = result.stdout + result.stderr
        self.summary = self.ask(pb.GetSummaryResponse, "summary")
        self.notes = note_counts(self.summary)

    def ask(self, message_class, command, *flags):
        return self.cli.reply(message_class, command, self.model, *flags)

    def parts(self):
        """Those of the breakdown that take time, in us a step."""
        times = {part: getattr(self.summary.breakdown, f"{part}_us") for part in PARTS}
        return {part: time_us for part, time_us in times.items() if time_us}

    def rows(self, *flags, side="device"):
        table = self.ask(pb.GetOpTableResponse, "top", "--side", side, "--limit", 10_000, *flags)
        return {row.name: row for row in table.rows}

    def idle_row_us(self):
        """Of one device."""
        row = self.rows()["IDLE"]
        return (row.self_time_per_step_us - row.waiting_time_per_step_us) / row.devices

    def kernels(self):
        return self.ask(pb.GetKernelTableResponse, "kernels").rows

    def steps(self):
        return self.ask(pb.ListStepsResponse, "steps", "--limit", 1000).steps

    def step_times(self):
        return [step.duration_us for step in self.steps()]

    def stragglers(self):
        reply = self.ask(pb.FindStragglersResponse, "stragglers")
        return {each.worker: each.slowdown for each in reply.stragglers}

    def findings(self):
        return [finding.kind for finding in self.ask(pb.GetFindingsResponse, "doctor").findings]

    def assert_cannot_tell(self):
        reply = self.ask(pb.GetFindingsResponse, "doctor")
        assert (reply.healthy, list(reply.findings)) == (False, [])
        assert reply.message.startswith("Cannot tell yet")
