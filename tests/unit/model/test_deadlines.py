"""These tests check the deadline policy on made-up traces, and the facts that it is given."""

import json
import random
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import ValidationError

from benchmarks.deadlines import rivals
from benchmarks.deadlines.jobs import HOUR, Job, with_varied_delays
from benchmarks.deadlines.replay import Replay
from spotwake import Request, Run, SpotwakeError
from spotwake.client.submitting import submission
from spotwake.client.submitting.uploads import files_for
from spotwake.client.watching.plans import plan_for
from spotwake.model import transitions
from spotwake.model.connection import QueueOffer
from spotwake.model.formats import record
from spotwake.model.run import Snapshot, now
from spotwake.scheduling import deadlines
from spotwake.scheduling.controller_report import ControllerReport, Start
from spotwake.scheduling.deadlines import TimeBudget, choose
from spotwake.scheduling.order import Entry
from spotwake_controller.policies import deadlines as policy
from spotwake_controller.views.queue import QueueView
from spotwake_ops.commands.request_input import show_plan
from support.memory_blobs import an_attempt
from support.offline import CONNECTION

AT = now()


def job(*spells):
    """Return a job of ten hours. The spells are hours with Spot and without it, alternately."""
    up = [n % 2 == 0 for n, hours in enumerate(spells) for _ in range(round(hours * 60))]
    return Job([up], tick=60, delay=600, work=10 * HOUR)


@pytest.mark.parametrize(
    ("spells", "lanes"),
    [
        ((14,), ["main"]),
        ((2, 1, 11), ["main", "main"]),
        ((2, 5, 7), ["main", "on-demand", "main"]),
        ((0, 14), ["on-demand"]),
    ],
    ids=["steady", "a short gap", "a long gap", "none at all"],
)
def test_a_run_goes_on_demand_only_when_it_must_and_comes_back(spells, lanes):
    replay = Replay(job(*spells), is_aks=False, seed=1).run()
    assert (replay.lanes_used, replay.is_late) == (lanes, False)
    assert replay.cost < 1.25 * rivals.optimum(job(*spells))


@pytest.mark.parametrize("is_aks", [False, True])
def test_no_run_is_late_on_flickering_spot_with_uneven_starts(is_aks):
    for seed in range(40):
        chance = random.Random(seed)
        flickering = job(*(chance.expovariate(chance.choice([1, 4])) for _ in range(80)))
        del flickering.zones[0][12 * 60 :]
        uneven = with_varied_delays(flickering, seed)
        assert not Replay(uneven, is_aks=is_aks, seed=seed).run().is_late


def test_unsaved_work_counts_against_the_slack_on_spot():
    on_spot = {"until_the_deadline": 9000, "left": 6000, "changeover": 1000, "lane": "main"}
    assert choose(TimeBudget(**on_spot, capacity="spot", unsaved=1900)) == "spot"
    assert choose(TimeBudget(**on_spot, capacity="spot", unsaved=2100)) == "on-demand"


def test_a_run_is_not_moved_when_losing_its_unsaved_work_would_make_it_late():
    nearly_done = {"until_the_deadline": 3600, "left": 1800, "changeover": 600, "lane": "main"}
    assert choose(TimeBudget(**nearly_done, capacity="on-demand", unsaved=9 * HOUR)) == "spot"


def test_a_run_of_unknown_length_waits_for_spot_for_a_tenth_of_its_time():
    def after(waited):
        times = {"until_the_deadline": 10_000 - waited, "waited": waited, "changeover": 100}
        return choose(TimeBudget(**times, left=None, capacity="spot"))

    assert [after(999), after(1001)] == ["spot", "both"]


def chosen(hours_left, left, admitted=True):
    """Return what is chosen for ten runs with one deadline, one on-demand slot and no Spot."""
    due = {"deadline": AT + timedelta(hours=hours_left), "since": AT - timedelta(days=9)}
    facts = deadlines.DeadlineFacts(**due, left=left, preparation=0, capacity="spot")
    entry = Entry(since=AT, lanes=["main"] if admitted else [])
    runs = [str(number) for number in range(10)]
    seen = {"entries": dict.fromkeys(runs, entry), "deadline_facts": dict.fromkeys(runs, facts)}
    view = QueueView(at=AT, slots=10, on_demand_slots=1, **seen)
    return [(each.run, each.capacity) for each in policy.decide(view)]


def test_runs_that_share_an_on_demand_node_begin_to_use_it_early_and_one_at_a_time():
    assert (chosen(17, left=HOUR), chosen(15, left=HOUR)) == ([], [("0", "both")])


def test_a_deadline_alone_puts_no_run_ahead_of_the_others():
    assert chosen(720, left=None, admitted=False) == []


def test_an_index_entry_keeps_the_key_that_the_last_release_stored_its_deadline_under():
    facts = deadlines.DeadlineFacts(deadline=AT, since=AT, left=1, preparation=0, capacity="spot")
    stored = json.dumps({"since": AT.isoformat(), "prospect": facts.model_dump(mode="json")})
    entry = Entry.model_validate_json(stored)
    assert entry.deadline_facts == facts
    assert "prospect" in json.loads(entry.model_dump_json())


def test_a_shortage_does_not_count_as_a_slow_start_but_a_slow_start_on_demand_does():
    def changeover(lane):
        usual = [Start(pod="", lane="main", seconds=100)] * 2
        return deadlines.changeover_seconds([*usual, Start(pod="", lane=lane, seconds=900)])

    assert (changeover("main"), changeover("on-demand")) == (290, 940)


def trained(seconds, saved_after=None, **attempt):
    """Return a run that expects to take 1000 s, and has been evicted."""
    began = AT - timedelta(seconds=seconds)
    request = Request(command="train", queue="queue", expected_runtime=1000)
    run = Run(id="run", request=request, submitted=began, total_steps=1000)
    times = {"started": began, "heartbeat": AT, "activities": {"training": began}}
    run.attempts = [an_attempt(number=1, outcome="evicted", ended=AT, **times, **attempt)]
    if saved_after:
        taken = began + timedelta(seconds=saved_after)
        run.checkpoints = [Snapshot(prefix="data/run/1/", manifest_sha256="", size=1, taken=taken)]
    return run


@pytest.mark.parametrize(
    ("run", "left"),
    [
        (trained(300, saved_after=200), 800),
        (trained(300), 1000),
        (trained(3000, saved_after=3000), 100),
        (trained(300, saved_after=200, seconds_left=5000, last_step=60), 5100),
        (trained(30, saved_after=30, seconds_left=30_000, last_step=1), 970),
    ],
    ids=["saved", "never saved", "overdue", "its own progress", "one slow first step"],
)
def test_time_left_comes_from_progress_or_else_from_the_request(run, left):
    assert deadlines.seconds_left(run) == pytest.approx(left)


def test_status_says_the_slack_and_when_the_run_will_switch():
    run = trained(300, saved_after=200)
    run.deadline = AT + timedelta(seconds=2000)
    starts = {"queue": [Start(pod="", lane="main", seconds=80)]}
    report = ControllerReport(at=AT, starts=starts, slots={"queue-od": 1})
    assert plan_for(run, report, False, AT).text == (
        "20 min 0 s of slack; "
        "waiting for Spot, and going on demand within 11 min 12 s if none comes"
    )
    assert "the controller is down" in plan_for(run, None, False, AT).text


def test_a_retry_after_the_deadline_does_not_go_on_demand():
    run = trained(300)
    run.deadline, run.state, run.capacity = AT, "failed", "on-demand"
    transitions.reopen(run, 1, AT)
    assert (deadlines.facts_of(run), run.capacity) == (None, "spot")
    assert "deadline had passed" in run.warnings[0]


@pytest.mark.parametrize(
    "typed", ["2027-01-31 18:00 UTC", "2027-01-31T19:00:00+01:00", "2027-01-31  9:00 -09:00"]
)
def test_a_deadline_is_read_as_typed_and_survives_storage(typed):
    run = Run(id="run", request=Request(command="train", deadline=typed))
    stored = record.decode(record.encode(run), "run")
    assert stored.request.deadline == datetime(2027, 1, 31, 18, tzinfo=UTC)


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("36", "such as 36h"),
        ("2027-01-31", "give a time as well as a date"),
        ("2027-01-31 +01:00", "give a time as well as a date"),
        ("2027-31-01 18:00", "write it as"),
    ],
)
def test_an_ambiguous_deadline_is_refused(typed, said):
    with pytest.raises(ValidationError, match=said):
        Request(command="train", deadline=typed)


@pytest.mark.parametrize(
    ("pools", "fields", "said"),
    [
        (None, {"deadline": "9h"}, "has no on-demand pool"),
        (["gpu"], {"deadline": "2020-01-01 12:00"}, "has passed"),
        (["gpu"], {"deadline": "1h", "expected_runtime": "2h"}, "needs 2 h 0 min to train"),
    ],
)
def test_submit_refuses_a_deadline_that_cannot_be_met(pools, fields, said):
    offer = QueueOffer(pools=["gpu"], gpus=1, on_demand_pools=pools)
    connection = CONNECTION.model_copy(update={"queues": {"queue": offer}})
    with pytest.raises(SpotwakeError, match=said):
        submission.plan(connection, [Request(command="train", **fields)])


def test_max_cost_knows_the_on_demand_price_of_a_run_with_a_deadline():
    dear = CONNECTION.pools["gpu"].model_copy(update={"spot": False, "price_per_hour": 3})
    offer = QueueOffer(pools=["gpu"], gpus=1, on_demand_pools=["steady"])
    stack = {"queues": {"queue": offer}, "pools": CONNECTION.pools | {"steady": dear}}
    request = Request(command="train", deadline="9h", max_cost=5)
    plan = submission.plan(CONNECTION.model_copy(update=stack), [request])
    assert plan.prices == {"gpu": 1, "steady": 3}


def test_a_dry_run_shows_a_deadline_that_is_a_date(capsys):
    request = Request(command="train", deadline="2027-01-31 18:00 UTC")
    show_plan(submission.Plan([request], files_for(request), {}, [[]]), as_json=True)
    assert json.loads(capsys.readouterr().out)["runs"][0]["deadline"] == "2027-01-31T18:00:00Z"
