"""These tests submit and retry runs of several nodes, and the runs that queue behind them."""

import io

import pytest

from spotwake import Request, SpotwakeError
from spotwake.client.reading.request_file import read_request
from spotwake.client.submitting import submission
from spotwake.model.connection import QueueOffer
from spotwake.model.group import seats
from spotwake.model.lanes import tickets
from spotwake.model.run import now
from spotwake.scheduling.controller_report import STALE_AFTER, ControllerReport
from spotwake.storage.controller_report import write_report
from support.memory_blobs import Wire
from support.offline import CONNECTION, client_on, publish
from support.seating import a_seat

OFFER = QueueOffer(
    pools=["gpu"], gpus=1, on_demand_pools=["steady"], workers=4, on_demand_workers=2
)
POOLS = dict.fromkeys(["gpu", "steady"], CONNECTION.pools["gpu"])
STACK = CONNECTION.model_copy(update={"queues": {"queue": OFFER}, "pools": POOLS})


def plan(command="torchrun train.py", nodes=2, **fields):
    return submission.plan(STACK, [Request(command=command, nodes=nodes, **fields)])


@pytest.fixture
def sent(monkeypatch):
    messages = []
    monkeypatch.setattr(submission, "signed_in_as", lambda _: "you")
    monkeypatch.setattr(submission, "send", lambda *given: messages.extend(given[-1]))
    return messages


def client_with(slots=None, **said):
    client = client_on(Wire())
    publish(client, STACK)
    if slots:
        write_report(client.runs.blobs, ControllerReport(at=now(), slots=slots, **said))
    return client


def group(nodes=2, **fields):
    return Request(command="torchrun train.py", nodes=nodes, **fields)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"nodes": 5}, "can hold only 4 at once.*maxNodes"),
        ({"nodes": 3, "deadline": "9h"}, "only 2 on demand.*onDemandPools"),
    ],
)
def test_more_nodes_than_a_lane_can_ever_hold_are_refused(fields, said):
    with pytest.raises(SpotwakeError, match=said):
        plan(**fields)
    assert plan(**fields | {"nodes": fields["nodes"] - 1})


def test_the_controller_knows_better_than_an_old_connection_file(sent):
    with pytest.raises(SpotwakeError, match="can hold only 2 at once"):
        client_with({"queue": 2}).submit(group(4))


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["torchrun", "--nnodes", "1", "train.py"], "`--nnodes 1` contradicts `nodes: 2`"),
        ("python3 -m torch.distributed.run --nnode=4 train.py", "contradicts"),
        ("torchrun --nnodes=1:2 train.py", "contradicts"),
        ("torchrun --node_rank=0 train.py", "the same rank"),
        ("torchrun --master_addr 127.0.0.1 train.py", "never meet"),
        ("torchrun --master-addr=$HOST train.py", "`--master-addr localhost` leads"),
        ("torchrun --rdzv_endpoint '[::1]:29400' train.py", "never meet"),
        ("torchrun --standalone --nnodes 1 a.py; torchrun --node-rank 0 b.py", "the same rank"),
    ],
)
def test_a_command_whose_nodes_would_not_train_together_is_refused(command, said):
    with pytest.raises(SpotwakeError, match=f"{said}.*Remove it"):
        plan(command, env={"HOST": "localhost"})
    if "nnode=4" not in command:
        assert plan(command, nodes=1)


@pytest.mark.parametrize(
    "command",
    [
        "torchrun train.py --standalone --nnodes 1",
        "torchrun --nnodes 2 --master-port 1234 -m train",
        "torchrun --nnodes=$SPOTWAKE_NODES --node_rank ${NODE_RANK} --master_addr $MASTER_ADDR a",
        "torchrun --rdzv-backend static --rdzv-endpoint $MASTER_ADDR:$MASTER_PORT train.py",
        "torchrun --standalone --nnodes 1 prepare.py && torchrun train.py",
        "torchrun --nnodes 1 --rdzv-backend c10d prepare.py && torchrun train.py",
        "accelerate launch --machine_rank $NODE_RANK train.py",
        "python3 train.py --meet-at $MASTER_ADDR",
        "# torchrun --standalone train.py\ntorchrun train.py",
        "bash launch.sh",
    ],
)
def test_a_command_that_can_join_its_nodes_is_let_through_in_silence(command, caplog):
    assert plan(command)
    assert not caplog.text


@pytest.mark.parametrize(
    "command",
    [
        "torchrun --standalone train.py",
        "torchrun --standalone --nnodes 2 train.py",
        "torchrun --standalone prepare.py && torchrun train.py",
        "cd a && /opt/bin/torchrun --nproc_per_node 2 \\\n --standalone -m a",
        "torchrun --nproc-per-node $(nvidia-smi -L | wc -l) --standalone a.py",
        ["bash", "-c", "torchrun --standalone train.py"],
        ["bash", "-lc", "torchrun --standalone train.py"],
    ],
)
def test_standalone_is_refused_while_it_would_wait_for_the_other_nodes(command):
    with pytest.raises(SpotwakeError, match=r"`--standalone`.* never meet.*`--nnodes 1`"):
        plan(command)


@pytest.mark.parametrize(
    "command",
    [
        "torchrun --rdzv-backend c10d --rdzv-endpoint $MASTER_ADDR:$MASTER_PORT train.py",
        "torchrun --rdzv_backend=etcd-v2 --rdzv_endpoint=etcd:2379 train.py",
        "torchrun --rdzv-backend c10d $MORE train.py",
        "torchrun prepare.py && torchrun --rdzv-backend c10d train.py",
    ],
)
def test_a_rendezvous_that_numbers_the_nodes_itself_is_refused(command):
    with pytest.raises(SpotwakeError, match="Drop the `--rdzv` flags"):
        plan(command)
    assert plan(command, nodes=1)


@pytest.mark.parametrize(
    "command",
    [
        "torchrun --standalone --nnodes 1 prepare.py && python3 fit.py",
        "torchrun --nnodes 1 --node-rank 0 --standalone infer.py --shard $SPOTWAKE_NODE_RANK",
    ],
)
def test_nodes_that_are_meant_to_work_alone_only_get_a_warning(command, caplog):
    assert plan(command)
    assert "no torchrun that joins its 2 nodes" in caplog.text


def test_only_the_word_after_dash_c_is_read_as_a_shell_line():
    assert plan(["python3", "a.py", "--note", "torchrun --nnodes 2"], nodes=1)


@pytest.mark.parametrize(
    ("command", "nodes", "gpus", "warns"),
    [
        ("torchrun --standalone train.py", 1, 4, True),
        ("torchrun train.py", 1, 1, False),
        ("torchrun train.py", 2, 4, False),
        ("torchrun prepare.py && torchrun --nproc_per_node=gpu train.py", 1, 4, False),
        ("torchrun --nproc 2 train.py", 1, 4, False),
        ("PET_NPROC_PER_NODE=4 torchrun train.py", 1, 4, False),
        ("torchrun $FLAGS train.py", 1, 4, False),
        ("python3 train.py", 1, 4, False),
    ],
)
def test_a_torchrun_that_would_leave_gpus_idle_gets_a_warning(command, nodes, gpus, warns, caplog):
    stack = STACK.model_copy(update={"queues": {"queue": OFFER.model_copy(update={"gpus": gpus})}})
    submission.plan(stack, [Request(command=command, nodes=nodes)])
    assert ("`--nproc-per-node 4`" in caplog.text) == warns


def test_torchruns_variables_count_as_its_options():
    with pytest.raises(SpotwakeError, match="contradicts"):
        plan(env={"PET_NNODES": "1"})


def test_asking_only_torchrun_for_more_nodes_is_refused():
    with pytest.raises(SpotwakeError, match="Write `nodes: 4`"):
        plan("torchrun --nnodes 4 train.py", nodes=1)


def test_a_group_without_a_launcher_gets_a_warning(caplog):
    plan("python3 train.py", nodes=1, hold_nodes="5m")
    assert not caplog.text
    plan("python3 train.py")
    assert "no torchrun that joins its 2 nodes" in caplog.text
    assert "as Lightning does with `num_nodes=2`" in caplog.text


@pytest.mark.parametrize("span", ["90m", "1h30m", "1.5 H", "90 min"])
def test_hold_nodes_is_read_as_max_runtime_is(span):
    typed = f"command: a\nnodes: '4'\nhold_nodes: {span}\nmax_runtime: {span}"
    request = read_request(io.BytesIO(typed.encode()), "run.yaml")
    assert (request.nodes, request.hold_nodes, request.max_runtime) == (4, 5400, 5400)


@pytest.mark.parametrize("slots", [None, {"queue": 4}], ids=["controller down", "controller up"])
def test_neither_submit_nor_retry_sends_a_message_for_a_group(sent, slots, caplog):
    client = client_with(slots)
    assert tickets.is_held(client.submit(group(), "run"))
    client.cancel("run")
    assert tickets.is_held(client.retry("run"))
    assert sent == []
    assert caplog.text.count("The controller is down, and `nodes` needs it") == (0 if slots else 2)


def test_no_run_slips_past_a_group_that_waits(sent):
    client = client_with({"queue": 4})
    client.submit(group())
    assert tickets.is_held(client.submit(Request(command="a")))
    assert sent == []


@pytest.mark.parametrize("max_parallel", [4, 8])
def test_runs_fill_only_the_slots_that_a_training_group_leaves(sent, max_parallel):
    client = client_with({"queue": max_parallel}, group_slots={"queue": 4})
    client.submit(group(3), "run")
    for node in range(3):
        client.runs.update("run", lambda run, node=node: seats.take(run, a_seat(node), {}, now()))
    client.submit_sweep([Request(command="a")] * 3, "single")
    assert [message.run for message in sent] == ["single-1"]


def test_a_deadline_counts_the_batches_that_groups_need(sent):
    client = client_with({"queue": 4, "queue-od": 2})
    request = group(deadline="3h", expected_runtime="2h")
    assert client.submit_sweep([request] * 3)
    with pytest.raises(SpotwakeError, match="these runs in 2 batches"):
        client.submit_sweep([request] * 4)


def test_a_stack_of_an_earlier_release_is_given_no_run(sent):
    client = client_with()
    client.cancel(client.submit(Request(command="a"), "run").id)
    write_report(client.runs.blobs, ControllerReport(at=now(), format=1))
    stored = client.runs.blobs.listing("")
    for queue in (lambda: client.submit(Request(command="a")), lambda: client.retry("run")):
        with pytest.raises(SpotwakeError, match=r"earlier spotwake.*pulumi up"):
            queue()
    assert (len(sent), client.runs.blobs.listing("")) == (1, stored)


def test_an_earlier_controller_that_has_stopped_reporting_refuses_nothing(sent):
    client = client_with()
    write_report(client.runs.blobs, ControllerReport(at=now() - STALE_AFTER, format=1))
    assert client.submit(Request(command="a")).state == "queued"
