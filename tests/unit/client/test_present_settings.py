"""A client goes by the stack's present queues, prices and limits, whatever its file says."""

from unittest import mock

import pytest

from spotwake import Connection, Request, SpotwakeError
from spotwake.client import stack_settings
from spotwake.client.submitting import retrying, submission
from spotwake.model.connection import SettingsAddress, StackLimits
from spotwake.model.lanes import tickets
from spotwake.model.run import RunWarning
from spotwake.storage.records import unfinished
from support.command import command_for
from support.memory_blobs import Wire, http_error
from support.offline import client_on, publish
from support.shapes import FOUR_T4, ONE_A100, connection_of

POOLS = {
    "t4": {"vmSize": FOUR_T4, "pricePerHour": 4},
    "a100": {"vmSize": ONE_A100, "pricePerHour": 2},
}
BEFORE = connection_of(POOLS, {"old": {"pools": ["t4"]}})
ADDRESSES = Connection.model_validate(BEFORE.addresses())


def stack(pools=POOLS, **more):
    return connection_of(pools, {"small": {"pools": ["t4"]}, "big": {"pools": ["a100"]}}, **more)


@pytest.fixture
def sent(monkeypatch):
    queues = []
    monkeypatch.setattr(submission, "signed_in_as", lambda _: "you")
    monkeypatch.setattr(
        submission, "send", lambda *given: queues.extend(given[2] for _ in given[3])
    )
    return queues


def client_of(deployed, file=ADDRESSES):
    client = client_on(Wire(), connection=file)
    publish(client, deployed)
    return client


def refusing(client, error):
    def refuse(call, _):
        if call == "get_container_properties":
            raise error

    client.wire.before = refuse
    return client


def train(**fields):
    return Request(command="python train.py", **fields)


@pytest.mark.parametrize("file", [ADDRESSES, BEFORE], ids=["addresses", "an earlier release's"])
def test_a_file_from_before_a_change_gets_the_new_queue_and_the_new_price(file, sent):
    client = client_of(BEFORE, file)
    assert client.submit(train(max_cost=5)).prices == {"t4": 4}
    publish(client, stack({**POOLS, "t4": {"vmSize": FOUR_T4, "pricePerHour": 7}}))
    assert client.submit(train(queue="small", max_cost=5)).prices == {"t4": 7}
    assert sent == ["old", "small"]


def test_without_the_settings_runs_stay_readable_and_submit_says_why_it_cannot(sent):
    client = client_of(BEFORE)
    run = client.submit(train())
    later = refusing(client_on(Wire(client.wire.container), connection=ADDRESSES), http_error(403))
    assert later.report(run.id).runs == [later.status(run.id)]
    with pytest.raises(SpotwakeError, match="Cannot read the stack's settings: access was refused"):
        later.submit(train())


def test_an_earlier_file_counts_with_a_warning_until_its_stack_has_published(sent, caplog):
    refusing(client_on(Wire(), connection=BEFORE), http_error(404, "ContainerNotFound")).submit(
        train()
    )
    assert sent == ["old"]
    assert "those in the connection file count" in caplog.text


def test_outside_a_closed_network_resource_manager_gives_the_settings():
    file = ADDRESSES.model_copy(update={"settings": SettingsAddress(url="", id="/the/container")})
    client = refusing(client_of(stack(), file), http_error(403, "AuthorizationFailure"))
    reply = {"properties": {"metadata": client.wire.container.metadata}}
    with mock.patch.object(stack_settings.ResourceManager, "call", return_value=reply) as call:
        assert list(client.connection.queues) == ["small", "big"]
    assert call.call_args.args[:2] == ("GET", "/the/container")


def test_a_request_without_a_queue_goes_to_the_default(sent):
    with pytest.raises(SpotwakeError, match="several, and no default; name one of small, big"):
        client_of(stack()).submit(train())
    assert client_of(stack(default_queue="big")).submit(train()).request.queue == "big"
    assert sent == ["big"]


def test_retry_moves_a_run_out_of_a_queue_that_has_gone(sent, monkeypatch, capfd):
    client = client_of(BEFORE)
    run = client.cancel(client.submit(train(max_cost=5)).id)
    publish(client, stack())
    spotwake = command_for(client, monkeypatch, capfd)
    assert "which has gone. Move it with `retry --queue" in spotwake("retry", run.id, code=1).err
    spotwake("retry", run.id, "--queue", "big")
    moved = client.status(run.id)
    assert (moved.state, moved.request.queue, moved.prices["a100"]) == ("queued", "big", 2)
    assert sent == ["old", "big"]
    assert {q: list(runs) for q, runs in unfinished.by_queue(client.runs.blobs).items()} == {
        "big": [run.id]
    }


def test_a_retry_beside_another_queues_run_in_a_shared_pool_is_left_to_the_controller(sent):
    client = client_of(connection_of(POOLS, {name: {"pools": ["a100"]} for name in "ab"}))
    run = client.cancel(client.submit(train(queue="a")).id)
    client.submit(train(queue="b"))
    client.retry_all([run.id])
    assert tickets.is_held(client.status(run.id)) and sent == ["a", "b"]


def test_a_moved_run_leaves_no_entry_in_its_old_queue_and_repair_removes_one(sent):
    client = client_of(stack())
    client.submit_sweep([train(queue="small")] * 60, "sweep")
    blobs = client.runs.blobs
    (first, *_) = before = client.status_all(["sweep"])
    client.cancel_all(["sweep"])
    client.retry_all(["sweep"], queue="big")
    assert {queue: len(runs) for queue, runs in unfinished.by_queue(blobs).items()} == {
        "big": len(before)
    }
    unfinished.update(blobs, first)
    assert (unfinished.repair(blobs), list(unfinished.by_queue(blobs))) == (1, ["big"])


def test_a_retry_that_another_has_overtaken_sends_no_second_message(sent):
    client = client_of(stack())
    seen = client.cancel(client.submit(train(queue="small")).id)
    client.retry(seen.id, queue="big")
    (run,) = retrying.queue_again(stack(), None, client.runs, [seen], "big")
    assert (run.round, sent) == (1, ["small", "big"])


def test_a_move_to_a_queue_that_cannot_serve_the_run_changes_nothing(sent):
    client = client_of(stack())
    run = client.cancel(client.submit(train(queue="small", gpus="T4:2")).id)
    with pytest.raises(SpotwakeError, match="the queue big has no node for `T4:2`"):
        client.retry(run.id, queue="big")
    assert client.status(run.id) == run


LIMITED = stack(
    default_queue="small", limits=StackLimits(gpus_per_owner=2, max_runtime=3600, max_cost=50)
)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"max_runtime": "2h"}, "max_runtime: the stack allows a run 1.*`limits.maxRuntime`"),
        ({"max_cost": 51}, r"max_cost: the stack allows a run \$50.00, and this asks for \$51.00"),
        ({"gpus": "T4:3"}, "gpus: the run needs 3 GPUs, and the stack allows each owner 2"),
        ({"nodes": 3}, "nodes: the run needs 3 GPUs"),
    ],
)
def test_a_request_above_a_limit_is_refused(fields, said):
    with pytest.raises(SpotwakeError, match=said):
        client_of(LIMITED).plan([train(**fields)])


def test_every_run_gets_the_stacks_bounds_and_only_the_controller_admits_it(sent):
    client = client_of(LIMITED)
    run = client.submit(train(max_cost=20))
    assert (run.request.max_runtime, run.request.max_cost) == (3600, 20)
    assert client.plan([train(gpus=["T4:4", "T4:2"])]).sizes == [["T4:2"]]
    assert (tickets.is_held(run), sent) == (True, [])


def test_a_run_from_before_the_limits_is_retried_within_them(sent):
    client = client_of(stack())
    run = client.cancel(client.submit(train(queue="small", max_runtime="9h")).id)
    publish(client, LIMITED)
    again = client.retry(run.id)
    assert (again.request.max_runtime, again.request.max_cost, again.prices) == (
        3600,
        50,
        {"t4": 4},
    )
    assert (tickets.is_held(again), sent) == (True, ["small"])


def test_list_and_wait_say_which_runs_have_warnings(sent, monkeypatch, capfd):
    client = client_of(BEFORE)
    first, second = client.submit_sweep([train(name="clean"), train(name="warned")], "sweep")
    warning = RunWarning(code="nothing-saved", text="Nothing is saved")
    client.runs.update(second.id, lambda run: run.coded_warnings.append(warning))
    client.cancel_all(["sweep"])
    spotwake = command_for(client, monkeypatch, capfd)
    for said in (spotwake("list").out, spotwake("wait", "sweep", code=1).out):
        assert [line.split()[0] for line in said.splitlines() if "(1 warning)" in line] == [
            second.id
        ]
        assert first.id in said
