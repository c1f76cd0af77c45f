"""Asks a server about what was pushed."""

from __future__ import annotations

import gzip
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar

from stepscope import _channel, _convert, _protos, _pusher, replies
from stepscope._rows import Rows
from stepscope._timeline import Timeline

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_Reply = TypeVar("_Reply")
# The most that ListSteps gives at once.
_MAX_PAGE_ROWS = 10_000
# How often a table is read from its first page, if the server loses it between two.
_MAX_TABLE_TRIES = 4
_CAPTURE_POLL_S = 0.2
# What two sets of steps can be compared by.
_ChangeBy = Literal["op", "type", "scope", "name_scope", "shape", "source", "pass"]


class Selection(TypedDict, total=False):
    """Which of a model's steps a query is about; by default, all.

    Attributes:
        run: one run. Without it, all merge.
        workers: only these.
        labels: only workers that have all of these.
        start_time: from this time on. A naive datetime is in local time.
        end_time: before this time.
        skip_warmup: leaves out each worker's first trace and first timing of each attempt.
    """

    run: str | None
    workers: Sequence[str] | None
    labels: Mapping[str, str] | None
    start_time: datetime | None
    end_time: datetime | None
    skip_warmup: bool


class QueryError(Exception):
    """The server refused a query, or could not be reached.

    Attributes:
        code: the gRPC status, such as "NOT_FOUND" or "UNAVAILABLE".
    """

    def __init__(self, message: str, code: str = "UNKNOWN") -> None:
        super().__init__(message)
        self.code = code


class Client:
    """Each query blocks, follows every page up to `limit` rows, and may raise QueryError.

    It sees the steps that this process's hooks have finished.

    Args:
        server: HOST:PORT; else $STEPSCOPE_SERVER, else 127.0.0.1:7420.
        timeout_s: for each call.
        credentials: a token and TLS; see Credentials.
    """

    def __init__(
        self,
        server: str | None = None,
        *,
        timeout_s: float = 60.0,
        **credentials: Unpack[_channel.Credentials],
    ) -> None:
        target = _channel.find_target(server, credentials)
        self._server = target.server
        self._channel = _channel.Channel(target)
        self._timeout_s = timeout_s

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def server(self) -> replies.GetServerResponse:
        """Its ports."""
        return self._ask(replies.GetServerResponse)

    def models(self) -> Rows[replies.ModelInfo]:
        return self._paged(replies.ListModelsResponse, "models", None).models

    def runs(self, model: str, **selection: Unpack[Selection]) -> Rows[replies.RunInfo]:
        selector = {"model": model, **selection}
        return self._paged(replies.ListRunsResponse, "runs", None, selector=selector).runs

    def workers(self, model: str, **selection: Unpack[Selection]) -> Rows[replies.WorkerInfo]:
        selector = {"model": model, **selection}
        return self._paged(replies.ListWorkersResponse, "workers", None, selector=selector).workers

    def summary(self, model: str, **selection: Unpack[Selection]) -> replies.GetSummaryResponse:
        """Step time, breakdown, memory and FLOP rate."""
        return self._ask(replies.GetSummaryResponse, selector={"model": model, **selection})

    def op_table(
        self,
        model: str,
        *,
        side: replies.Side | None = None,
        exclude_idle: bool = False,
        group_by: replies.GroupBy | Literal["scope", "class"] = "op",
        scope: str | None = None,
        scope_depth: int | None = None,
        fold_layers: bool = False,
        sort_by: replies.SortBy = "self_time",
        name_filter: str | None = None,
        cdf_cutoff: float | None = None,
        limit: int | None = None,
        **selection: Unpack[Selection],
    ) -> replies.GetOpTableResponse:
        """Where the time and memory go, by op or by group.

        `scope` picks the ops in a scope and below it, such as "transformer/h/*/mlp". A row of
        "scope" is a path of `scope_depth` segments; by default, one more than `scope` has.
        `fold_layers` makes repeated layers one scope.
        """
        return self._paged(
            replies.GetOpTableResponse,
            "rows",
            limit,
            selector={"model": model, **selection},
            side=side,
            exclude_idle=exclude_idle,
            group_by=group_by,
            scope=scope,
            scope_depth=scope_depth,
            fold_layers=fold_layers,
            sort_by=sort_by,
            name_filter=name_filter,
            cdf_cutoff=cdf_cutoff,
        )

    def op(self, model: str, name: str, **selection: Unpack[Selection]) -> replies.GetOpResponse:
        """One op in depth."""
        return self._ask(replies.GetOpResponse, selector={"model": model, **selection}, name=name)

    def kernel_table(
        self,
        model: str,
        *,
        name_filter: str | None = None,
        limit: int | None = None,
        **selection: Unpack[Selection],
    ) -> replies.GetKernelTableResponse:
        """A row per kernel and op."""
        return self._paged(
            replies.GetKernelTableResponse,
            "rows",
            limit,
            selector={"model": model, **selection},
            name_filter=name_filter,
        )

    def tensor_sizes(
        self, model: str, **selection: Unpack[Selection]
    ) -> replies.GetTensorSizesResponse:
        """Histograms of tensor sizes, and transfers between devices."""
        return self._ask(replies.GetTensorSizesResponse, selector={"model": model, **selection})

    def outputs(
        self, model: str, *, limit: int | None = None, **selection: Unpack[Selection]
    ) -> replies.ListOutputsResponse:
        """Every op's outputs."""
        selector = {"model": model, **selection}
        return self._paged(replies.ListOutputsResponse, "ops", limit, selector=selector)

    def time_series(
        self,
        model: str,
        metric: replies.Metric | None = None,
        *,
        ops: Sequence[str] | None = None,
        per_worker: bool = False,
        resolution: replies.Resolution | None = None,
        **selection: Unpack[Selection],
    ) -> replies.GetTimeSeriesResponse:
        """A metric by minute, hour or day: by default "step_time", or "op_time" with `ops`."""
        return self._ask(
            replies.GetTimeSeriesResponse,
            selector={"model": model, **selection},
            metric=metric or ("op_time" if ops else "step_time"),
            ops=ops,
            per_worker=per_worker,
            resolution=resolution,
        )

    def steps(
        self,
        model: str,
        *,
        newest_first: bool = False,
        slowest: bool = False,
        limit: int | None = None,
        **selection: Unpack[Selection],
    ) -> replies.ListStepsResponse:
        """Single steps, traced or only timed. `slowest` gives the longest, at most 1,000."""
        return self._paged(
            replies.ListStepsResponse,
            "steps",
            limit,
            selector={"model": model, **selection},
            newest_first=newest_first,
            slowest=slowest,
        )

    def kept_steps(
        self, model: str, **selection: Unpack[Selection]
    ) -> replies.ListKeptStepsResponse:
        """The steps whose events the server keeps, for `step` and `timeline`."""
        return self._ask(replies.ListKeptStepsResponse, selector={"model": model, **selection})

    def step(
        self,
        model: str,
        step: int | None = None,
        *,
        base_step: int | None = None,
        group_by: _ChangeBy = "op",
        scope: str | None = None,
        scope_depth: int | None = None,
        fold_layers: bool = False,
        limit: int | None = None,
        **selection: Unpack[Selection],
    ) -> replies.GetStepResponse:
        """A step's timing and, if it is kept, its ops against those of another.

        By default that is the newest kept step against the typical one.
        """
        return self._paged(
            replies.GetStepResponse,
            "rows",
            limit,
            selector={"model": model, **selection},
            step=step,
            base_step=base_step,
            group_by=group_by,
            scope=scope,
            scope_depth=scope_depth,
            fold_layers=fold_layers,
        )

    def timeline(
        self, model: str, step: int | None = None, **selection: Unpack[Selection]
    ) -> Timeline:
        """A kept step's events, by default the newest's: `timeline("gpt").save("step.json")`."""
        fields = {"selector": {"model": model, **selection}, "step": step}

        def read() -> Timeline:
            pages = [self.call("GetTimeline", **fields)]
            while token := pages[-1].next_page_token:
                pages.append(self.call("GetTimeline", page_token=token, **fields))
            return Timeline(
                _convert.from_message(pages[0].kept),
                b"".join(gzip.decompress(page.data) for page in pages),
                Rows(replies.Note, map(_convert.from_message, pages[0].notes)),
            )

        return _read_whole(read)

    def capture(
        self,
        model: str,
        *,
        run: str | None = None,
        steps: int = 1,
        stack: bool = False,
        wait_s: float = 120.0,
    ) -> replies.RequestCaptureResponse:
        """Makes a running job trace its next steps on all workers, and waits until they are stored.

        A worker may refuse or do less, and its `reason` then says why. If `done` is false after
        `wait_s`, the capture goes on, and `capture_status` tells how.

        Args:
            run: by default the one that pushed last.
            stack: with Python frames.
        """
        deadline = time.monotonic() + wait_s
        reply = self._ask(
            replies.RequestCaptureResponse, model=model, run=run, steps=steps, stack=stack
        )
        while not reply.done and (left_s := deadline - time.monotonic()) > 0:
            time.sleep(min(_CAPTURE_POLL_S, left_s))
            reply = self.capture_status(model, reply.run, reply.capture_id)
        return reply

    def capture_status(
        self, model: str, run: str, capture_id: int
    ) -> replies.RequestCaptureResponse:
        """How an earlier capture is doing."""
        if not capture_id:  # The server would start one.
            raise ValueError("capture_id must be that of a reply of `capture`")
        return self._ask(
            replies.RequestCaptureResponse, model=model, run=run, capture_id=capture_id
        )

    def compare(
        self,
        model: str,
        base: str | Selection | None = None,
        *,
        base_model: str | None = None,
        group_by: _ChangeBy = "op",
        scope: str | None = None,
        scope_depth: int | None = None,
        fold_layers: bool = False,
        fail_above: float | None = None,
        limit: int | None = None,
        **selection: Unpack[Selection],
    ) -> replies.CompareResponse:
        """What differs from `base`, a run or any selection, and whether that is more than noise.

        As in `stepscope diff`, the base takes the other side's model, run and workers unless it
        names its own, but never its times. Of another model it takes all runs.
        `fail_above`, such as 0.05, asks for a gate on time per token, example or step.
        The scope options are those of `op_table`, and change only the rows.
        """
        own: Selection = {"run": base} if isinstance(base, str) else base.copy() if base else {}
        if not own and not base_model:
            raise TypeError("compare needs a base or a base_model")
        only_a_run = [key for key, value in own.items() if value] == ["run"]
        all_runs = not any(selection.get(key) for key in ("run", "start_time", "end_time"))
        if only_a_run and all_runs and base_model in (None, model):
            raise TypeError("compare needs run, the run to compare with the base")
        if not base_model and not own.get("run"):
            own["run"] = selection.get("run")
        if not own.get("workers") and not own.get("labels"):
            own["workers"], own["labels"] = selection.get("workers"), selection.get("labels")
        return self._paged(
            replies.CompareResponse,
            "rows",
            limit,
            selector={"model": model, **selection},
            base={"model": base_model, **own},
            group_by=group_by,
            scope=scope,
            scope_depth=scope_depth,
            fold_layers=fold_layers,
            fail_above=fail_above,
        )

    def stragglers(
        self,
        model: str,
        *,
        peer_label: str | None = None,
        min_slowdown: float | None = None,
        **selection: Unpack[Selection],
    ) -> replies.FindStragglersResponse:
        """Workers that are slower than their peers, or have stopped pushing."""
        return self._ask(
            replies.FindStragglersResponse,
            selector={"model": model, **selection},
            peer_label=peer_label,
            min_slowdown=min_slowdown,
        )

    def shifts(
        self, model: str, *, min_shift: float | None = None, **selection: Unpack[Selection]
    ) -> replies.FindShiftsResponse:
        """When step time changed for good, and what changed with it."""
        selector = {"model": model, **selection}
        return self._ask(replies.FindShiftsResponse, selector=selector, min_shift=min_shift)

    def findings(
        self, model: str, *, peer_label: str | None = None, **selection: Unpack[Selection]
    ) -> replies.GetFindingsResponse:
        """What is wrong, what it costs, and what to do: `stepscope doctor`."""
        selector = {"model": model, **selection}
        return self._ask(replies.GetFindingsResponse, selector=selector, peer_label=peer_label)

    def status(
        self, model: str, *, run: str | None = None, attempt: int | None = None
    ) -> replies.GetRunStatusResponse:
        """Whether a run and its workers are running, hung or dead, and why.

        Args:
            run: by default the one that pushed last.
            attempt: from 1; by default the newest.
        """
        selector = {"model": model, "run": run}
        return self._ask(replies.GetRunStatusResponse, selector=selector, attempt=attempt)

    def collectives(
        self, model: str, **selection: Unpack[Selection]
    ) -> replies.GetCollectivesResponse:
        """Time in collectives as waiting and transfer, and who comes last."""
        return self._ask(replies.GetCollectivesResponse, selector={"model": model, **selection})

    def tf_stats(self, model: str, **selection: Unpack[Selection]) -> replies.GetTfStatsResponse:
        """The op table as TensorFlow's TfStatsDatabase."""
        return self._ask(replies.GetTfStatsResponse, selector={"model": model, **selection})

    def report(self, model: str, **selection: Unpack[Selection]) -> replies.GetReportResponse:
        """The text of TensorFlow's StatSummarizer."""
        return self._ask(replies.GetReportResponse, selector={"model": model, **selection})

    def call(self, rpc: str, **fields: Any) -> Any:
        """Makes any unary call, such as "DeleteRun", and returns its protobuf message."""
        import grpc

        path = _protos.rpc_path(rpc)
        request = _convert.to_message(f"{rpc}Request", fields)
        _pusher.deliver_to(self._server)
        try:
            reply = self._channel.call(path, request.SerializeToString(), self._timeout_s)
        except _channel.CredentialsError as error:
            raise QueryError(str(error), "UNAUTHENTICATED") from None
        except grpc.RpcError as error:
            raise QueryError(f"{self._server}: {error.details()}", error.code().name) from None
        return _protos.message(f"{rpc}Response").FromString(reply)

    def _ask(self, reply_class: type[_Reply], **fields: Any) -> _Reply:
        rpc = reply_class.__name__.removesuffix("Response")
        reply: _Reply = _convert.from_message(self.call(rpc, **fields))
        return reply

    def _paged(
        self, reply_class: type[_Reply], rows_field: str, limit: int | None, **fields: Any
    ) -> _Reply:
        if limit is not None and limit < 1:
            raise ValueError(f"limit must be 1 or more, or None for every row, not {limit}")
        return _read_whole(lambda: self._join_pages(reply_class, rows_field, limit, fields))

    def _join_pages(
        self, reply_class: type[_Reply], rows_field: str, limit: int | None, fields: dict[str, Any]
    ) -> _Reply:
        rpc = reply_class.__name__.removesuffix("Response")
        rows: list[Any] = []
        token = None
        while token != "" and len(rows) != limit:
            size = min(limit - len(rows), _MAX_PAGE_ROWS) if limit else _MAX_PAGE_ROWS
            page = self.call(rpc, page_size=size, page_token=token, **fields)
            # The last page's other fields stand for all: only it has no note of being cut.
            reply: _Reply = _convert.from_message(page)
            rows += getattr(reply, rows_field)
            token = page.next_page_token
        getattr(reply, rows_field)[:] = rows
        return reply


def _read_whole(read: Callable[[], _Reply]) -> _Reply:
    for _ in range(_MAX_TABLE_TRIES - 1):
        try:
            return read()
        except QueryError as error:
            if error.code != "ABORTED":
                raise
    return read()
