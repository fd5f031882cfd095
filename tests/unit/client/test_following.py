"""A client waits through outages, and is not misled by a clock that disagrees with Azure's."""

import sys
from datetime import timedelta

import pytest
from azure.core.exceptions import ClientAuthenticationError, ServiceRequestError

from spotwake import Request, SpotwakeError
from spotwake.client.submitting import submission
from spotwake.client.watching import following, phases
from spotwake.model.run import Ending, now
from spotwake.storage import blobs
from spotwake_ops import cli
from spotwake_ops.commands import runs as commands
from support.memory_blobs import Wire, next_claim, runs_with_one
from support.offline import client_on


@pytest.fixture
def wire(monkeypatch):
    monkeypatch.setattr(following, "POLL_SECONDS", 0)
    return Wire()


@pytest.fixture
def claim(wire):
    """Return the claim of a worker whose own connection has no outages."""
    return next_claim(runs_with_one(Wire(wire.container)))


def fail_after(wire, good_requests, error, failures=10**9, then=lambda: None):
    count = iter(range(-good_requests, 10**9))

    def before(call, name):
        if 0 <= (number := next(count)) < failures:
            raise error
        if number == failures:
            then()

    wire.before = before


@pytest.mark.parametrize(
    ("good_requests", "error"),
    [
        (0, ServiceRequestError("no route")),
        (2, ServiceRequestError("no route")),
        (2, ClientAuthenticationError("the token endpoint is down")),
    ],
)
def test_wait_outlasts_an_outage(wire, claim, good_requests, error):
    fail_after(wire, good_requests, error, 50, then=lambda: claim.end(Ending("succeeded")))
    assert client_on(wire).wait("run").state == "succeeded"


@pytest.mark.parametrize("good_requests", [1, 2, 3], ids=["listing", "reading", "record"])
def test_following_a_log_outlasts_an_outage_without_gap_or_repeat(wire, claim, good_requests):
    def finish():
        claim.blobs.append("logs/run/000001/0", b" two", 3)
        claim.end(Ending("succeeded"))

    claim.blobs.write("logs/run/000001/0", b"one")
    fail_after(wire, good_requests, ServiceRequestError("no route"), 50, then=finish)
    assert b"".join(client_on(wire).logs("run", follow=True)) == b"one two"


def test_a_sign_in_that_fails_from_the_start_is_reported_at_once(wire, claim):
    fail_after(wire, 0, ClientAuthenticationError("expired"), failures=1)
    with pytest.raises(SpotwakeError, match="az login"):
        client_on(wire).wait("run")


@pytest.mark.parametrize(
    ("options", "code", "said"),
    [([], 4, "The run itself is not affected"), (["--timeout=1"], 3, "Time is up")],
)
def test_an_outage_that_lasts_does_not_give_the_exit_code_of_a_failed_run(
    wire, monkeypatch, capsys, options, code, said
):
    runs_with_one(wire)
    fail_after(wire, 1, ServiceRequestError("no route"))
    monkeypatch.setattr(following, "OUTAGE_SECONDS", 2)
    monkeypatch.setattr(commands, "open_client", lambda *_: client_on(wire))
    monkeypatch.setattr(sys, "argv", ["spotwake", "wait", "run", *options])
    with pytest.raises(SystemExit) as ended:
        cli.main()
    assert ended.value.code == code
    assert said in capsys.readouterr().err


@pytest.fixture(params=[90, -3600], ids=["ahead", "behind"])
def wrong_clock(request, monkeypatch, claim):
    for module in (blobs, phases, submission):
        monkeypatch.setattr(module, "now", lambda: now() + timedelta(seconds=request.param))


def test_a_wrong_clock_does_not_make_a_live_worker_look_dead(wire, wrong_clock):
    client = client_on(wire)
    run = client.cancel("run")
    assert (run.state, run.cancelling) == ("running", True)
    phase = client.phase(run)
    assert (phase.name, phase.seconds < 30) == ("starting", True)


def test_a_wrong_clock_does_not_make_a_dead_worker_look_alive(wire, claim, wrong_clock):
    claim.write(lambda run: setattr(run.attempts[0], "heartbeat", now() - timedelta(minutes=5)))
    assert client_on(wire).cancel("run").state == "cancelled"


def test_a_run_is_submitted_at_azures_time(wire, wrong_clock, monkeypatch):
    monkeypatch.setattr(submission, "signed_in_as", lambda _: "you")
    monkeypatch.setattr(submission, "send", lambda *_: None)
    run = client_on(wire).submit(Request(command="true"))
    assert abs(run.submitted - now()) < timedelta(seconds=30)


def test_a_timeout_that_passes_between_two_reads_is_only_a_timeout(wire, claim, monkeypatch):
    monkeypatch.setattr(following, "POLL_SECONDS", 0.3)
    fail_after(wire, 2, ServiceRequestError("no route"))  # the record and its heartbeats
    assert client_on(wire).wait("run", timeout=0.2).state == "running"
