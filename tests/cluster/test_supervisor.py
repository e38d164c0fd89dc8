"""Which of the sanitizers' output fails a test."""

import pytest

import supervisor

pytestmark = pytest.mark.tcp_only

KILLED = "==20863==Unable to get registers from thread 20861.\n"
LEAK = "==20861==ERROR: LeakSanitizer: detected memory leaks\n"


def test_a_kill_during_the_leak_check_is_no_finding_and_hides_none():
    for n, text in enumerate(["", KILLED, 2 * KILLED, LEAK, KILLED + LEAK]):
        (supervisor.REPORTS / f"report.{n}").write_text(text)
    assert set(supervisor.take_reports()) == {LEAK, KILLED + LEAK}
    assert supervisor.take_reports() == []
