"""Following and steering runs with the command alone."""

import signal

import pytest

from spotwake_sandbox.site import object_id
from support.rig import QUEUE, outcomes, until

HOURLY = 360


@pytest.fixture(scope="module")
def deployed(empty):
    with empty.settings() as settings:
        settings["submitters"] = [{"id": object_id("guest"), "principalType": "User"}]
        settings["pools"]["gpupool"] |= {"pricePerHour": HOURLY, "onDemandPerHour": 5 * HOURLY}
    return empty.deploy()


def test_preflight_says_how_many_vcpus_to_ask_for_before_anything_exists(empty):
    assert empty.command("spotwake", "preflight").stdout.count("OK") == 12
    empty.conditions(spot_quota=10)
    said = empty.command("spotwake", "preflight", "--stack", "sandbox", code=1).stdout
    assert "Ask for a limit of 18 vCPUs (8 more)" in said
    empty.reset_conditions()
    assert "run `pulumi up`" in empty.command("spotwake", "list", code=1).stderr


def test_each_wait_on_the_way_to_training_is_named(rig):
    rig.conditions(spot_quota=0, minute_seconds=1, boot_seconds=600, pull_seconds=12)
    counter = rig.counter()
    assert "LowPriorityCores" in rig.phase(counter.id, "quota-exceeded").text
    rig.conditions(spot_quota=100, minute_seconds=60, gpu="unadvertised")
    assert rig.phase(counter.id, "waiting-for-node").text == "waiting for a Spot node"
    rig.conditions(boot_seconds=0)
    rig.phase(counter.id, "waiting-for-gpu")
    phase = rig.json("status", counter.id)["phase"]
    assert (phase["name"], phase["seconds"] > 0) == ("waiting-for-gpu", True)
    assert rig.json("status", counter.id, user="guest")["phase"]["name"] == "queued"
    rig.conditions(gpu="fine")
    rig.phase(counter.id, "pulling")
    counter.training()
    shown = rig.spotwake("status", counter.id, user="guest").stdout
    assert all(part in shown for part in ("training (for ", ", step ", ", loss "))
    counter.finish()

    rig.conditions(minute_seconds=0.1, boot_seconds=600)
    until(lambda: list(rig.gpu_vms().values()) == ["deallocated"])
    rig.conditions(minute_seconds=60)
    run_id = rig.submit("true")
    rig.phase(run_id, "starting-node")
    rig.conditions(boot_seconds=0)
    assert rig.finished(run_id).state == "succeeded"


def test_a_run_cancelled_in_the_queue_never_trains_and_blocks_nothing(rig):
    first = rig.counter()
    first.training()
    cancelled, last = rig.submit("true"), rig.submit("true")
    assert rig.json("status", last, user="guest")["phase"]["text"] == "queued behind 2 runs"
    assert rig.json("cancel", cancelled)["state"] == "cancelled"
    first.finish()
    assert rig.finished(last).state == "succeeded"
    assert rig.client.status(cancelled).attempts == []
    assert "already succeeded" in rig.spotwake("cancel", last, code=1).stderr


def test_a_cancelled_run_saves_and_retry_goes_on_from_there(rig):
    counter = rig.counter()
    counter.training()
    assert "Retry a failed or cancelled one" in rig.spotwake("retry", counter.id, code=1).stderr
    rig.spotwake("cancel", counter.id)
    stopped = rig.json("wait", counter.id, code=1)
    assert stopped["state"] == "cancelled"
    rig.spotwake("retry", counter.id)
    assert counter.training(attempt=2).first_step == stopped["step"]
    assert outcomes(counter.finish()) == ["cancelled", "succeeded"]


def test_pause_lets_a_run_finish_and_holds_the_next(rig):
    first = rig.counter()
    first.training()
    assert rig.json("pause") == {"paused": [QUEUE]}
    second = rig.submit("true")
    assert outcomes(first.finish()) == ["succeeded"]
    rig.phase(second, "paused")
    assert rig.json("wait", second, "--timeout", 4, code=3)["attempts"] == []
    rig.spotwake("resume")
    rig.spotwake("wait", second)


def test_views_follow_across_attempts_and_ctrl_c_cancels_nothing(rig, tmp_path):
    counter = rig.counter()
    where = ("--connection", rig.connection_file)
    interruptible = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    logs = rig.start("spotwake", "logs", "-f", counter.id, *where)
    view = rig.start("spotwake", "wait", counter.id, *where, **interruptible)
    counter.training()
    assert any("training" in line for line in view.stderr)
    view.send_signal(signal.SIGINT)
    _, said = view.communicate(timeout=60)
    assert (view.returncode, "The run goes on" in said, "\x1b" in said) == (130, True, False)

    rig.conditions(notice_seconds=12)
    rig.client.evict(counter.id)
    counter.training(attempt=2)
    counter.finish()
    assert logs.communicate(timeout=60)[0] == rig.log(counter.id)
    assert rig.log(counter.id).count("counting from") == 2

    report = rig.json("report", counter.id, "--plot", tmp_path / "run.png")
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")
    on_a_node = report["wall_seconds"] - report["seconds"]["waiting"]
    assert report["cost"] == pytest.approx(on_a_node * HOURLY / 3600)
    assert rig.json("report", "--since", "1h")["runs"] == len(rig.client.list(limit=None))


def test_max_cost_stops_a_run_with_a_checkpoint(rig):
    run = rig.finished(rig.counter(max_cost="$0.50").id)
    assert (run.state, outcomes(run)) == ("failed", ["failed"])
    assert "max_cost of $0.5" in run.reason
    assert run.attempts[0].seconds >= 5
    assert run.checkpoints[-1].step == run.step


def test_list_filters_by_state_owner_and_name(rig):
    request = "{name: Guest Work, command: exit 1, retries: 0}"
    run_id = rig.json("submit", "-", "--follow", stdin=request, user="guest", code=1)["id"]
    rig.finished(rig.submit("true", name="other work"))

    def listed(*filters, **options):
        return [each["id"] for each in rig.json("list", *filters, **options)]

    assert listed("--owner", "me", user="guest") == listed("--owner", "GUEST") == [run_id]
    assert listed("--name", "work", "--state", "failed") == [run_id]
    assert len(listed("--name", "work")) == 2


def test_an_unknown_run_or_a_lapsed_sign_in_gives_one_line_with_the_remedy(rig, tmp_path):
    (tmp_path / "token").write_text("expired")
    lapsed = {"AZURE_FEDERATED_TOKEN_FILE": str(tmp_path / "token")}
    for options, remedy in (({}, "spotwake list"), ({"env": lapsed}, "az login")):
        refused = rig.spotwake("status", "nothing", "--json", code=1, **options)
        (line,) = refused.stderr.splitlines()
        assert (remedy in line, refused.stdout) == (True, "")
