"""Service Bus, Blob Storage and the token endpoint fail while a worker needs them."""

import json

import pytest

from spotwake.model.run import now
from support.rig import outcomes, until


@pytest.fixture(scope="module")
def deployed(empty):
    return empty.deploy(nodes=2)


def step_on_the_node(rig, attempt):
    return json.loads(rig.run_file(attempt, "progress.json").read_text())["step"]


def train_on(rig, attempt, steps):
    goal = step_on_the_node(rig, attempt) + steps
    until(lambda: step_on_the_node(rig, attempt) >= goal)
    return goal


def test_training_goes_on_through_each_kind_of_storage_outage(rig):
    counter = rig.counter("--save-every", 25, retries=0)
    attempt = counter.training()
    for health in ("down", "throttled", "silent"):
        rig.conditions(blob=health)
        reached = train_on(rig, attempt, 200)
        rig.conditions(blob="up")
        counter.until(lambda run, step=reached: run.checkpoints and run.checkpoints[-1].step > step)
    assert outcomes(counter.finish()) == ["succeeded"]
    assert rig.log(counter.id).count("counting from 0") == 1


def test_a_result_waits_out_a_storage_outage(rig):
    counter = rig.counter(retries=0)
    attempt = counter.training()
    rig.conditions(blob="down")
    counter.gate.touch()
    until(lambda: "Cannot store the outputs, and will try again" in rig.pod_logs(attempt.pod))
    assert rig.messages()["active"] == 1
    rig.conditions(blob="up")
    assert outcomes(counter.finish()) == ["succeeded"]


@pytest.mark.parametrize("health", ["down", "throttled", "silent"])
def test_a_worker_that_cannot_renew_its_lock_saves_stops_and_is_replaced(rig, health):
    counter = rig.counter(retries=0)
    attempt = counter.training()
    rig.conditions(service_bus=health)
    until(lambda: rig.pod(attempt.pod)["status"]["phase"] == "Succeeded")
    rig.conditions(service_bus="up")
    counter.training(attempt=2)
    run = counter.finish()
    assert (outcomes(run), run.steps_redone) == (["lost", "succeeded"], 0)


def test_a_run_outlasts_its_tokens_and_its_lock_on_one_delivery(rig):
    rig.clear_jobs()
    rig.conditions(token_seconds=8)
    counter = rig.counter(retries=0)
    counter.until(lambda run: run.attempts and run.attempts[0].seconds > 30)
    assert outcomes(counter.finish()) == ["succeeded"]
    until(lambda: rig.messages()["active"] == 0)


def test_a_worker_waits_for_the_token_endpoint_and_for_its_roles(rig):
    rig.empty_pools()
    rig.conditions(image="missing")
    run_id = rig.submit("true", retries=0)
    (pod,) = [each["metadata"]["name"] for each in until(lambda: rig.pods("Pending"))]
    rig.conditions(image="complete", token="down", roles_apply=False)
    until(lambda: "will try again" in rig.pod_logs(pod))
    rig.conditions(token="up")
    until(lambda: "lacks 'Listen'" in rig.pod_logs(pod))
    mended = now()
    rig.conditions(roles_apply=True)
    (attempt,) = rig.finished(run_id).attempts
    assert (attempt.pod, attempt.outcome) == (pod, "succeeded")
    assert attempt.started > mended


@pytest.mark.parametrize("health", ["throttled", "silent"])
def test_a_token_endpoint_that_fails_in_mid_run_costs_no_retry(rig, health):
    rig.clear_jobs()
    rig.conditions(token_seconds=8)
    counter = rig.counter("--save-every", 25, retries=0)
    attempt = counter.training()
    rig.conditions(token=health)
    train_on(rig, attempt, 100)
    rig.conditions(token="up")
    assert "failed" not in outcomes(counter.finish())
