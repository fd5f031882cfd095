"""When the parts that two nodes have offered are one save. Times are seconds from any moment."""

from datetime import timedelta

import pytest

from spotwake.model.run import Ending, Member, Offer, Snapshot, Turn, now
from spotwake_trainer.worker.saves.group import agreement
from support.memory_blobs import next_claim, runs_with_one

START = now()
STOPPED = Ending(outcome="evicted", at=START + timedelta(seconds=100))


def at(seconds):
    return None if seconds is None else START + timedelta(seconds=seconds)


def turn(wrote=None, quiet=0, began=None, helper=None, logs=False, size=1000, on=True, **fields):
    part = Snapshot(
        prefix=f"parts-0/run/000001/{wrote}-{helper}/",
        manifest_sha256="",
        size=1,
        helper_save=helper,
        logs_only=logs,
    )
    offer = Offer(part=part, written=at(wrote), began=at(began or wrote), size=size)
    offer.has_trained_on = on
    return Turn(offer=offer if wrote or logs else None, quiet_until=at(quiet), **fields)


def commits(*moments):
    """For each moment's turns, whether they make a checkpoint."""
    run, found = next_claim(runs_with_one()).run, []
    member = {"worker": "", "message": 0, "node": "", "pod": "", "address": ""}
    for turns in moments:
        run.attempts[0].members = [Member(**member, turn=each) for each in turns]
        before = list(run.checkpoints)
        agreement.settle(run, quiet_seconds=5)
        found.append(run.checkpoints != before)
    return found


def settled(*turns, both_have_saved=False):
    return commits(*[(turn(1, 2), turn(1, 2))] * both_have_saved, turns)[-1]


def ended(how="in order"):
    return {"command_ended": how, "verdict": STOPPED}


@pytest.mark.parametrize(
    ("first", "second", "both_have_saved"),
    [
        (turn(100, 100, helper=7), turn(100, 100, helper=7), True),
        (turn(100, 101), turn(100.1, 101), True),
        (turn(120, 121, began=99), turn(100, 121), True),
        (turn(100, 141), turn(120, 121), True),
        (turn(100, 101), turn(quiet=106), False),
        (turn(101, 102, **ended()), turn(quiet=102, **ended()), False),
        (turn(110, 111, **ended()), turn(101, 102, **ended()), True),
        (turn(100, 190, has_moved_on=True), turn(quiet=191), True),
    ],
    ids=[
        "one save of the helper's",
        "written together",
        "a small file beside a large one",
        "one after another, and then a pause",
        "rank 0 alone",
        "rank 0 alone, on request",
        "both on request",
        "a node that no longer writes",
    ],
)
def test_parts_that_belong_together_are_committed(first, second, both_have_saved):
    assert settled(first, second, both_have_saved=both_have_saved)


@pytest.mark.parametrize(
    ("first", "second", "both_have_saved"),
    [
        (turn(100, 999, helper=8), turn(90, 999, helper=7), False),
        (turn(100, 999, helper=7), turn(quiet=999), False),
        (turn(100, 101), turn(90, 100.5, has_moved_on=True), True),
        (turn(100, 101), turn(quiet=104), False),
        (turn(100, 104), turn(98, 104, size=6), False),
        (turn(100, 3600), turn(quiet=3600), True),
        (turn(100, 150, on=False), turn(quiet=150), False),
        (turn(101, 102, **ended()), turn(quiet=102, **ended()), True),
        (turn(101, 102, **ended()), turn(98, 102, **ended()), True),
        (turn(101, 102, **ended()), turn(quiet=102, **ended("otherwise")), False),
        (turn(quiet=999), turn(quiet=999, logs=True), True),
    ],
    ids=[
        "two saves of the helper's",
        "the helper's, from one node",
        "one node is a save behind",
        "the other may yet begin",
        "the other has only begun a log",
        "a node hangs in a later save",
        "a node hangs in the first",
        "a node that saves died of the request",
        "its part is from before the request",
        "the other was killed",
        "logs with no new save",
    ],
)
def test_a_mixture_is_not_committed(first, second, both_have_saved):
    assert not settled(first, second, both_have_saved=both_have_saved)


def test_offers_that_can_never_fit_make_way_together():
    ahead, behind = turn(100, 101), turn(90, 100.5, has_moved_on=True)
    settled(ahead, behind)
    assert ahead.offer.is_spent and behind.offer.is_spent


def test_a_file_that_all_write_at_the_start_does_not_hold_up_rank_0s_saves():
    assert all(
        commits(
            (turn(1, 2, size=9), turn(1, 2, size=9)),
            (turn(600, 601), turn(quiet=606)),
            (turn(700, 702, size=9), turn(700, 702, size=9)),
            (turn(801, 802, **ended()), turn(quiet=802, **ended())),
        )
    )


@pytest.mark.parametrize("size", [1000, 3000])
def test_a_node_that_was_late_for_the_first_save_completes_it_and_is_then_waited_for(size):
    assert commits(
        (turn(quiet=606), turn(600, 606)),
        (turn(610, 616, size=size), turn(quiet=616)),
        (turn(quiet=1206), turn(1200, 1206)),
        (turn(1210, 1216, size=size), turn(1200, 1221)),
    ) == [True, True, False, True]


def test_a_save_that_an_evicted_node_just_finishes_counts_though_the_other_has_gone_on():
    stays = turn(105, 106, helper=105, earlier_offer=turn(100, helper=100).offer)
    assert commits(
        (turn(quiet=106), stays),
        (turn(100, 106, helper=100), stays),
        (turn(105, 106, helper=105), stays),
    ) == [False, True, True]


def test_the_save_of_a_node_without_peers_is_committed_at_once_whatever_it_has_done_since():
    assert settled(turn(5, quiet=None, has_moved_on=True))


def test_the_logs_of_a_node_without_peers_are_committed_though_it_has_begun_a_save():
    assert settled(turn(logs=True, has_moved_on=True))
