"""How long a partial group is paid for, and what a group's attempt leaves in the record."""

from datetime import timedelta

from spotwake import Request, Run
from spotwake.model.group import members, seats
from spotwake.model.lanes import tickets
from spotwake.model.run import Snapshot, now
from support.seating import a_seat

START = now()


def minute(count):
    return START + timedelta(minutes=count)


def a_group(nodes):
    return Run(id="run", request=Request(command="torchrun train.py", nodes=nodes))


def arrive(run, number, at, **fields):
    seats.take(run, a_seat(number, started=at, **fields), {}, at)


def test_nodes_that_come_and_go_do_not_prolong_the_hold():
    run = a_group(3)
    arrive(run, 0, minute(0))
    seats.wait(run, "run-0", minute(40))
    arrive(run, 1, minute(40))
    seats.leave(run, "run-0", minute(50))
    seats.wait(run, "run-1", minute(59))
    assert run.given_back == 0
    seats.wait(run, "run-1", minute(60))
    assert (run.given_back, run.seats) == (1, [])
    assert tickets.resting_until(run, "main") == minute(120)


def test_a_group_that_needs_on_demand_nodes_soon_asks_for_them_again():
    run = a_group(2)
    arrive(run, 0, minute(0), lane="on-demand")
    seats.wait(run, "run-0", minute(60))
    assert tickets.resting_until(run, "on-demand") == minute(65)


def test_an_ended_attempt_names_its_checkpoint_without_each_part():
    run = a_group(2)
    for number in range(2):
        arrive(run, number, minute(0))
    part = Snapshot(prefix="parts-0/run/000001/", manifest_sha256="", size=1)
    run.attempts[0].restored = part.model_copy(update={"parts": {0: part, 1: part}})
    for number in range(2):
        members.lose(run, f"run-{number}", minute(1))
    assert run.attempts[0].restored == part
