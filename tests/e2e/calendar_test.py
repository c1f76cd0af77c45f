"""A server whose clock is far ahead of its store, by a fault or after downtime."""

import contextlib
import sqlite3
from datetime import UTC, datetime

import pytest

from tests.e2e.harness.http_client import Http
from tests.e2e.harness.steps import DAY, THIS_HOUR, commit, push_request, served_totals, totals

THEN = THIS_HOUR - 365 * DAY
RETENTION = ("--retention", "90d")


def test_history_expires_only_on_the_operators_word(serve, tmp_path):
    server, client = serve(store=tmp_path)
    sent = commit(client, [push_request("m", number, time=THEN) for number in range(3)])
    assert server.stop() == 0
    # As if the server had last run a year ago.
    with contextlib.closing(sqlite3.connect(tmp_path / "stepscope.db")) as database, database:
        database.execute("UPDATE globals SET aged_us = ?", [int(THEN.timestamp() * 1e6)])

    for flags in ([], ["--confirm-date", f"{THEN:%Y-%m-%d}"]):
        server, client = serve(*RETENTION, *flags, store=tmp_path)
        assert served_totals(client, "m", end_time=THEN + DAY) == totals(sent)
        assert "the clock disagrees with the calendar" in server.logs
        lead_s = Http(server).metrics().value("stepscope_clock_lead_seconds")
        assert lead_s == pytest.approx(365 * DAY.total_seconds(), abs=7200)
        assert server.stop() == 0

    today = f"{datetime.now(UTC):%Y-%m-%d}"
    server, client = serve(*RETENTION, "--confirm-date", today, store=tmp_path)
    assert client.GetOpTable(selector={"model": "m", "end_time": THEN + DAY}).steps == 0
    assert Http(server).metrics().value("stepscope_clock_lead_seconds") == 0
