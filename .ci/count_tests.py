"""Prints how many test cases passed, failed and were skipped in one run of `bazel test`.

The argument is that run's --build_event_json_file, which names its test.xml files: those of
earlier runs, still in bazel-testlogs, do not count.
Given pytest's .xml reports instead, it counts those.
"""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    if case.find("skipped") is not None or case.get("status") == "notrun":
        return "skipped"
    return "passed"


def count_report(path: str) -> Counter[str]:
    try:
        return Counter(outcome(case) for case in ElementTree.parse(path).iter("testcase"))
    except (OSError, ElementTree.ParseError):
        return Counter(failed=1)


def count_cases(result: dict[str, Any]) -> Counter[str]:
    """Counts the cases of one test program."""
    counts: Counter[str] = Counter()
    for output in result.get("testActionOutput", []):
        if output["name"] == "test.xml":
            counts += count_report(unquote(urlparse(output["uri"]).path))
    # A program can crash or time out after it has reported success.
    if result["status"] != "PASSED" and not counts["failed"]:
        counts["failed"] = 1
    return counts


def count_events(path: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for line in Path(path).read_text(encoding="utf-8").splitlines():
        event = json.loads(line)
        if "testResult" in event:
            counts += count_cases(event["testResult"])
        elif "targetCompleted" in event["id"]:
            built = event.get("completed", {}).get("success", False)
            incompatible = event.get("aborted", {}).get("reason") == "SKIPPED"
            if not built and not incompatible:
                counts["failed"] += 1
    return counts


def main() -> None:
    counts: Counter[str] = Counter()
    for path in sys.argv[1:]:
        counts += count_report(path) if path.endswith(".xml") else count_events(path)
    print(counts["passed"], counts["failed"], counts["skipped"])


if __name__ == "__main__":
    main()
