"""`make chaos`: a seeded storm of faults, judged from the stored records and outputs alone.

The seed fixes the order of the faults. Which step of which run each one hits depends on timing.
"""

import argparse
import json
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import psutil
from azure.core.exceptions import AzureError

from chaos import model, sharded_model
from spotwake import SpotwakeError
from spotwake.model.fields.gpus import count_in
from spotwake_components.settings import DEFAULT_IMAGE
from spotwake_sandbox.host.processes import marked
from spotwake_sandbox.simulated.cluster.fleet import pod_path
from spotwake_sandbox.simulated.pods.containers import POD
from support.rig import running_rig
from support.waiting import until

NODES = 6
PAUSE_SECONDS = 3
GROUP_EPOCHS = 10
SCRIPTS = [sharded_model, model, model, model]


def a_worker_of(run, chance):
    return chance.choice(run.attempts[-1].members or run.attempts[-1:])


def some_nodes_of(run, chance):
    return chance.choice(["all", *([node] for node in range(run.nodes))])


def evict(rig, run, chance):
    preempt_event, drain = chance.choice([(True, True), (True, False), (False, True)])
    rig.conditions(preempt_event=preempt_event, drain=drain)
    rig.client.evict_nodes(run.id, some_nodes_of(run, chance))


def kill_the_node(rig, run, chance):
    rig.client.evict_nodes(run.id, some_nodes_of(run, chance), notice=False)


def kill_the_pod(rig, run, chance):
    rig.processes_of(a_worker_of(run, chance))[0].kill()


def kill_the_command(rig, run, chance):
    rig.processes_of(a_worker_of(run, chance))[1].kill()


def freeze_the_worker_until_it_is_replaced(rig, run, chance):
    def thaw():
        with suppress(psutil.Error):
            worker.resume()

    holder = a_worker_of(run, chance)
    worker = rig.processes_of(holder)[0]
    worker.suspend()
    timer = threading.Timer(35, thaw)
    timer.daemon = True
    timer.start()
    rig.kube.delete(pod_path(rig.pod(holder.pod)))


def damage_a_checkpoint_and_kill_the_node(rig, run, chance):
    rig.damage(run.checkpoints[-1])
    kill_the_node(rig, run, chance)


def send_the_message_again(rig, run, chance):
    rig.send(json.dumps({"run": run.id}))


def lose_every_lock(rig, run, chance):
    rig.lose_locks()


def cut_a_service_off(rig, run, chance):
    service = chance.choice(["blob", "service_bus", "token"])
    rig.conditions(**{service: chance.choice(["down", "throttled", "silent"])})
    time.sleep(chance.uniform(1, 8))
    rig.conditions(**{service: "up"})


def kill_the_controller(rig, run, chance):
    for process in marked(POD, rig.controller_pods()[0]["metadata"]["uid"]):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    evict(rig, run, chance)


def freeze_the_worker_for_good(rig, run, chance):
    rig.processes_of(a_worker_of(run, chance))[0].suspend()


def run_out_of_spot(rig, run, chance):
    rig.conditions(spot_shortage=True)
    try:
        evict(rig, run, chance)
        time.sleep(chance.uniform(5, 20))
    finally:
        rig.conditions(spot_shortage=False)


def cancel_a_waiting_run(rig, run, chance):
    rig.client.cancel(rig.submit("sleep 600", priority="high"))


FAULTS = [
    *(evict, kill_the_node, kill_the_pod, kill_the_command, cut_a_service_off),
    *(freeze_the_worker_until_it_is_replaced, damage_a_checkpoint_and_kill_the_node),
    *(send_the_message_again, lose_every_lock),
    *(kill_the_controller, freeze_the_worker_for_good, run_out_of_spot, cancel_a_waiting_run),
]
# These alone may spend a retry.
OWN_FAILURES = (kill_the_pod, kill_the_command)


# Every third run is so short of time that it soon asks for an on-demand node.
PLACES = [{}, {"priority": "low"}, {"deadline": "2m"}]

# These are taken in turn. With both of their lanes they want more spare lanes than there are.
SHAPES = [{}, {"gpus": 1}, {}, {"image": "red"}, {"gpus": "T4:2", "image": "blue"}]
SPARE_LANES = 4


def deploy(rig, at_once):
    with rig.settings() as settings:
        steady = {"priority": "Regular", "maxNodes": at_once}
        settings["pools"]["steady"] = settings["pools"]["gpupool"] | steady
        large = {"vmSize": "Standard_NC64as_T4_v3", "maxNodes": at_once // 2}
        settings["pools"] |= {"large": large, "largeod": large | {"priority": "Regular"}}
        settings["spareLanes"] = SPARE_LANES
    for name in ("red", "blue"):
        rig.site.call("PUT", f"/images/{name}:1", {"env": {"BUILD": name}})
    pools = {"pools": ["gpupool", "large"], "onDemandPools": ["steady", "largeod"]}
    return rig.deploy(nodes=2 * at_once, maxParallel=at_once, **pools)


def request(rig, seed, script):
    fields = {"retries": 100, **PLACES[seed % len(PLACES)], **SHAPES[seed % len(SHAPES)]}
    # A share of a node has more cores than this machine, and results depend on the threads.
    fields["env"] = {"OMP_NUM_THREADS": "1"}
    if "image" in fields:
        fields["image"] = f"{rig.site.url.removeprefix('https://')}/{fields['image']}:1"
    file = rig.share(Path(script.__file__))
    if script is not sharded_model:
        return fields | {"command": ["python3", str(file), str(seed)]}
    command = f"torchrun --nproc-per-node 1 {file} {seed} {GROUP_EPOCHS} no-hurry"
    env = fields["env"] | sharded_model.ON_LOOPBACK
    return fields | {"command": command, "nodes": 2, "env": env}


def twin_of(rig, seed, script):
    if script is not sharded_model:
        return script.train(seed)
    return sharded_model.uninterrupted(seed, GROUP_EPOCHS, rig.project / f"twin-{seed}")


def storm(rig, runs, faults, seed):
    """Deal the faults to runs that take the scripts in turn, and return what came of them."""
    chance, seeds, dealt, to_blame = random.Random(seed), {}, Counter(), set()
    dealt_to_groups = Counter()

    def submit():
        chosen = len(seeds), SCRIPTS[len(seeds) % len(SCRIPTS)]
        seeds[rig.submit(**request(rig, *chosen))] = chosen

    def strike(fault):
        unfinished = [
            each for each in rig.client.list(limit=None) if each.state in ("queued", "running")
        ]
        if len(unfinished) <= 1:
            submit()
        running = [rig.client.status(each.id) for each in unfinished if each.state == "running"]
        training = [run for run in running if run.checkpoints and run.attempts[-1].last_step]
        # The run can finish, or its pod go, between the look and the blow.
        with suppress(SpotwakeError, AzureError, psutil.Error, LookupError, TypeError):
            run = chance.choice(training)
            fault(rig, run, chance)
            if fault in OWN_FAILURES:
                to_blame.add((run.id, run.attempts[-1].number))
            dealt_to_groups[fault.__name__] += run.nodes > 1
            return True
        time.sleep(1)
        return False

    order = [fault for _ in range(faults) for fault in chance.sample(FAULTS, len(FAULTS))][:faults]
    rig.conditions(token_seconds=100)
    doomed = rig.submit("echo hopeless; exit 3", retries=1)
    for _ in range(runs):
        submit()
    for number, fault in enumerate(order, start=1):
        until(lambda fault=fault: strike(fault), 300)
        dealt[fault.__name__] += 1
        print(f"{number}/{faults} {fault.__name__.replace('_', ' ')}", file=sys.stderr)
        time.sleep(PAUSE_SECONDS)
    with suppress(AssertionError):  # whatever is still unfinished counts as lost
        until(
            lambda: all(rig.client.status(each).finished for each in seeds), 200 + 20 * len(seeds)
        )
    rig.conditions(minute_seconds=0.5)
    with suppress(AssertionError):
        until(lambda: not billing_nodes(rig), 330)
    counts = {"faults": dict(dealt), "of those, to groups": dict(dealt_to_groups)}
    return counts | verdict(rig, seeds, doomed, to_blame)


def verdict(rig, seeds, doomed, to_blame):
    runs = [rig.client.status(run_id) for run_id in seeds]
    done = [run for run in runs if run.state == "succeeded"]
    results = {run.id: rig.output(run.id) for run in done}
    falsely = [run.id for run in runs if run.finished and run not in done]
    falsely += [run.id for run in done if results[run.id]["attempt"] != len(run.attempts)]
    falsely += [doomed] * (rig.client.status(doomed).state != "failed")
    return {
        "runs": len(runs),
        "groups": sum(run.nodes > 1 for run in runs),
        "attempts": dict(Counter(attempt.outcome for run in runs for attempt in run.attempts)),
        "with a shape of their own": sum(bool(run.sizes) for run in runs),
        "on demand": sum(each.is_on_demand for run in runs for each in run.attempts),
        "wrong": {
            "lost": [run.id for run in runs if not run.finished],
            "nodes that outlived their work": billing_nodes(rig),
            "committed by two workers": [run.id for run in runs if had_two_writers(run)],
            "on the wrong shape": [run.id for run in runs if had_the_wrong_shape(rig, run)],
            "falsely reported": falsely,
            "charged for an eviction": [
                run.id for run in runs if was_charged_unfairly(run, to_blame)
            ],
            "unlike their twins": [
                run.id for run in done if results[run.id]["weights"] != twin_of(rig, *seeds[run.id])
            ],
        },
    }


def billing_nodes(rig):
    return [node for node, state in rig.gpu_vms().items() if state in ("starting", "running")]


def had_the_wrong_shape(rig, run):
    """Whether an attempt's pod had other GPUs or another image than the run asked for."""
    gpus = count_in(run.request.gpus[0]) if run.request.gpus else 1
    events = (rig.sandbox.folder / "logs/events.log").read_text()
    wanted = f"starts in {run.image or DEFAULT_IMAGE} with nvidia.com/gpu: {gpus}\n"
    pods = (member.pod for attempt in run.attempts for member in attempt.members)
    return any(f"{pod} {wanted}" not in events for pod in pods)


def was_charged_unfairly(run, to_blame):
    """Whether an attempt counts as failed, though neither its command nor its pod was killed."""
    failed = {(run.id, attempt.number) for attempt in run.attempts if attempt.outcome == "failed"}
    return not failed <= to_blame


def had_two_writers(run):
    """Each write moves its attempt's heartbeat on, and names that attempt in what it stores."""
    overlap = any(
        earlier.ended is None or earlier.ended > later.activities.get("restoring", later.heartbeat)
        for earlier, later in pairwise(run.attempts)
        if later.activities
    )
    used = filter(None, [*run.checkpoints, *(attempt.restored for attempt in run.attempts)])
    late = any(
        checkpoint.taken > run.attempts[int(checkpoint.prefix.split("/")[2]) - 1].heartbeat
        for checkpoint in used
    )
    return overlap or late or [each.outcome for each in run.attempts].count("succeeded") > 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"runs": 30, "faults": 100, "seed": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, running_rig(Path(folder)) as rig:
        deploy(rig, NODES)
        found = storm(rig, **vars(arguments))
    print(json.dumps(found, indent=2))
    sys.exit(any(found["wrong"].values()))


if __name__ == "__main__":
    main()
