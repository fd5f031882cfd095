"""The logs of several nodes can be read merged, or one node at a time."""

import random

import pytest

from spotwake import SpotwakeError
from spotwake.client.watching import following
from spotwake.client.watching.line_merger import LONGEST_LINE_BYTES, LineMerger
from spotwake.model import transitions
from spotwake.model.group import seats
from spotwake.model.run import Ending, now
from spotwake.storage import paths
from support.seating import Seating, a_seat


def merged(*chunks):
    merger = LineMerger()
    parts = [part for node, chunk in chunks for part in merger.add(node, chunk)]
    return b"".join([*parts, *merger.finish()])


def write(queue, node, text, attempt=1):
    queue.runs.blobs.write(paths.log_part("run", attempt, 0, node), text)


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ([(0, b"a"), (1, b"x\n"), (0, b"b\n\n")], b"[node 1] x\n[node 0] ab\n[node 0] \n"),
        ([(0, b"a\r"), (1, b"x\n"), (0, b"\n")], b"[node 1] x\n[node 0] a\r\n"),
        ([(1, b"last"), (0, b"words")], b"[node 0] words\n[node 1] last\n"),
        ([(0, b"\r1%\r2%\r3%")], b"[node 0] 1%\r[node 0] 2%\r[node 0] 3%\n"),
        ([(0, b"\r1%\r2%"), (1, b"x\n")], b"[node 0] 1%\r\n[node 1] x\n[node 0] 2%\n"),
        ([(0, b"1%\r\r")], b"[node 0] 1%\r\n"),
    ],
    ids=["split", "windows", "unfinished", "a bar", "an interrupted bar", "an abandoned bar"],
)
def test_each_line_is_whole_and_says_its_node(chunks, expected):
    assert merged(*chunks) == expected


def test_where_a_log_is_cut_into_chunks_makes_no_difference():
    chance = random.Random(0)
    for _ in range(200):
        text = bytes(chance.choices(b"ab\r\n", k=20))
        assert merged(*((0, bytes([byte])) for byte in text)) == merged((0, text))


def test_an_endless_line_is_passed_on_in_parts_that_split_no_character():
    text = "€" * LONGEST_LINE_BYTES
    assert next(LineMerger().add(0, text.encode()))
    lines = merged((0, text.encode())).decode().splitlines()
    assert "".join(line.removeprefix("[node 0] ") for line in lines) == text


def test_following_goes_through_attempts_and_loses_no_last_words(monkeypatch):
    monkeypatch.setattr(following, "POLL_SECONDS", 0)
    queue = Seating()
    queue.submit(seated=2)
    write(queue, 0, b"one\ntw")
    log = queue.client.logs("run", follow=True)
    assert next(log) == b"[node 0] one\n"

    def go_on_and_succeed(run):
        transitions.end_attempt(run, Ending("evicted"), now())
        seats.take(run, a_seat(1, worker="another"), {}, now())
        transitions.end_attempt(run, Ending("succeeded"), now())

    write(queue, 0, b"one\ntwo\n")
    write(queue, 1, b"cut sho")
    write(queue, 1, b"again", attempt=2)
    queue.change(go_on_and_succeed)
    assert b"".join(log) == b"[node 0] two\n[node 1] cut sho\n[node 1] again\n"


@pytest.mark.parametrize("node", [0, 1])
def test_one_nodes_log_is_given_unchanged(node):
    queue = Seating()
    queue.submit(seated=2)
    write(queue, node, b"\r1%\r\xff")
    write(queue, 1 - node, b"the other's\n")
    assert b"".join(queue.client.logs("run", node=node)) == b"\r1%\r\xff"
    with pytest.raises(SpotwakeError, match="no node 2: it has nodes 0 to 1"):
        list(queue.client.logs("run", node=2))
