"""A pytest plugin for the mark `tried_twice`."""

import sys

from _pytest.runner import runtestprotocol


def pytest_configure(config):
    config.addinivalue_line("markers", "tried_twice: it depends on the machine's real clock")


def pytest_runtest_protocol(item, nextitem):
    if not item.get_closest_marker("tried_twice"):
        return None
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    reports = runtestprotocol(item, log=False, nextitem=nextitem)
    if failure := next((report for report in reports if report.failed), None):
        print(f"\n{failure.longreprtext}\n{item.nodeid} gets a second try", file=sys.stderr)
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True
