"""One queue with T4s, an A100, nodes without a GPU and a data set, whose requests choose."""

import copy
import json
import uuid
from dataclasses import replace
from types import SimpleNamespace

import pytest

from spotwake.cluster.objects import binding_of, is_paused
from spotwake.labels import SCALE_UP_DELAY
from spotwake.storage.blobs import open_container
from spotwake_components.access.roles import Role
from spotwake_components.settings import DEFAULT_IMAGE
from spotwake_controller.acting.nodes import perform
from spotwake_controller.policies.actions import StartPlaceholder
from spotwake_sandbox.kube import Kube, KubeError, path_of
from spotwake_sandbox.simulated.pods.volumes import service_account_token
from spotwake_sandbox.site import object_id
from support import ROOT
from support.counter import Counter
from support.rig import NAMESPACE, QUEUE, SHORT_TIMERS, outcomes, running_rig
from support.shapes import DIGEST, FOUR_T4, NO_GPU, ONE_A100
from support.waiting import until

pytestmark = pytest.mark.slow

SCALED_JOBS = f"/apis/keda.sh/v1alpha1/namespaces/{NAMESPACE}/scaledjobs"
PRICES = {"t4": 400, "a100": 300, "cpu": 20}


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    impatient = SHORT_TIMERS.controller.model_copy(update={"failing_start_seconds": 12})
    timers = SHORT_TIMERS.model_copy(update={"controller": impatient})
    with running_rig(tmp_path_factory.mktemp("rig"), timers) as rig:
        yield rig


@pytest.fixture(scope="module")
def deployed(empty):
    account = "Storage/storageAccounts/team"
    scope = empty.provide("data", account, location="italynorth", sku={"name": "Standard_LRS"})
    for container in ("words", "private"):
        empty.provide("data", f"{account}/blobServices/default/containers/{container}")
    role = {
        "principalId": object_id("you"),
        "principalType": "User",
        "scope": scope,
        "roleDefinitionId": f"/roleDefinitions/{Role.STORAGE_BLOB_DATA_CONTRIBUTOR.value}",
    }
    assignments = f"{scope}/providers/Microsoft.Authorization/roleAssignments"
    empty.site.call("PUT", f"{assignments}/{uuid.uuid4()}", role)
    words = open_container(f"{empty.site.url}/blob/team/words", empty.credential())
    words.write("plays/hamlet.txt", b"to be")

    sizes = {"t4": FOUR_T4, "a100": ONE_A100, "cpu": NO_GPU}
    with empty.settings() as settings:
        settings["pools"] = {
            name: {"vmSize": size, "pricePerHour": PRICES[name], "onDemandPerHour": 1000}
            for name, size in sizes.items()
        }
        settings["queues"][QUEUE]["pools"] = list(sizes)
        settings["spareLanes"] = 4
        settings["allowedImages"] = [f"{registry(empty)}/team/"]
        data = {"account": "team", "resourceGroup": "data", "container": "words"}
        settings["datasets"] = {"words": data}
    empty.up()
    return empty


def registry(rig):
    return rig.site.url.removeprefix("https://")


def push(rig, name, **contents):
    rig.site.call("PUT", f"/images/team/{name}", contents)
    return f"{registry(rig)}/team/{name}"


def bound(rig):
    return [each for each in rig.kube.items(SCALED_JOBS) if binding_of(each)]


def test_a_sweep_of_shapes_and_images_shares_two_pools_through_evictions(rig, tmp_path):
    images = [push(rig, f"{name}:1", env={"BUILD": name}) for name in ("red", "blue")]

    def submit(command):
        noting = 'echo "$BUILD $OMP_NUM_THREADS" >> "$2/seen-$SPOTWAKE_RUN_ID"'
        # The runs of a sweep have one command, so each makes a folder of its own to be steered by.
        steered = 'exec "$0" "$1" "$2/$SPOTWAKE_RUN_ID"'
        request = {"command": ["sh", "-c", f"{noting}; {steered}", *command]}
        (tmp_path / "run.yaml").write_text(json.dumps(request))
        grid = ["--grid", "gpus=T4:2,A100:1", "--grid", f"image={','.join(images)}"]
        for number in range(1, 5):
            (folder := rig.site.shared / command[2] / f"mixed-{number}").mkdir()
            (folder / "journal").touch()
        rig.spotwake("submit", tmp_path / "run.yaml", "--id", "mixed", *grid)

    sweep = Counter(rig, submit)
    counters = [copy.copy(sweep) for _ in range(4)]
    for number, counter in enumerate(counters, start=1):
        counter.id, counter.control = f"mixed-{number}", sweep.control / f"mixed-{number}"
    red, blue, first_on_a100, second_on_a100 = counters
    assert red.training().node == blue.training().node
    first_on_a100.training()
    assert "waiting for room in a100" in rig.spotwake("status", second_on_a100.id).stdout
    assert "problem" not in {each["level"] for each in rig.json("doctor")["findings"]}

    push(rig, "red:1", env={"BUILD": "moved"})
    with rig.without_the_controller():
        rig.client.evict(red.id)
        for counter in (red, blue):
            counter.training(attempt=2)
    runs = [counter.finish() for counter in counters[:3]]
    second_on_a100.training()
    runs.append(second_on_a100.finish())

    assert [outcomes(run) for run in runs] == [["evicted", "succeeded"]] * 2 + [["succeeded"]] * 2
    machines = [run.attempts[-1].machine for run in runs]
    assert [(each.pool, each.share) for each in machines] == [("t4", 0.5)] * 2 + [("a100", 1)] * 2
    seen = [(sweep.control / f"seen-{run.id}").read_text().splitlines() for run in runs]
    assert seen == [["red 15"] * 2, ["blue 15"] * 2, ["red 22"], ["blue 22"]]
    until(lambda: not bound(rig))


def test_a_chain_prepares_on_cpus_trains_on_an_a100_and_evaluates_on_a_t4(rig):
    steps = ("prepare", "train", "evaluate")
    for step in steps:
        request = ROOT / f"examples/chain/{step}.yaml"
        rig.spotwake("submit", request, "--id", step, "--set", "env.OMP_NUM_THREADS=1")
    rig.finished("evaluate", 400)
    runs = [rig.client.status(step) for step in steps]
    assert [(run.state, run.warnings) for run in runs] == [("succeeded", [])] * 3
    assert rig.output("evaluate", "score.json")["accuracy"] > 0.9
    for run, hourly in zip(runs, (PRICES["cpu"], PRICES["a100"], PRICES["t4"] / 4), strict=True):
        expected = run.attempts[0].seconds / 3600 * hourly
        assert rig.json("report", run.id)["cost"] == pytest.approx(expected, rel=0.05)
    pods = rig.kube.items(f"/api/v1/namespaces/{NAMESPACE}-gpu/pods")
    plugins = [pod for pod in pods if "device-plugin" in pod["metadata"]["name"]]
    assert runs[0].attempts[0].node not in [pod["spec"].get("nodeName") for pod in plugins]


def test_an_image_that_cannot_start_fails_its_own_run_and_no_other(rig):
    missing = rig.submit("true", gpus="T4:1", image=f"{registry(rig)}/team/gone@{DIGEST}")
    no_python = rig.submit("true", gpus="T4:1", image=push(rig, "bare:1", python="absent"))
    assert rig.finished(rig.submit("true")).state == "succeeded"
    for run_id, said in ((missing, "cannot be pulled"), (no_python, "executable file not found")):
        run = rig.finished(run_id, 300)
        assert (run.state, run.code) == ("failed", "image-unusable")
        assert said in run.reason
    until(lambda: not bound(rig))
    assert not any(map(is_paused, rig.kube.items(SCALED_JOBS)))


def test_a_data_set_is_mounted_read_only_and_the_same_role_serves_inputs(rig):
    if rig.site.no_containers:
        pytest.skip("a plain process has no /data")
    account = f"{rig.site.url}/blob/team"
    command = "cat /data/words/plays/hamlet.txt data/text/hamlet.txt; ! touch /data/words/new"
    reader = rig.submit(command, inputs={"data/text": f"{account}/words/plays"})
    refused = rig.submit("true", inputs={"secret": f"{account}/private/x"})
    assert rig.finished(reader).state == "succeeded"
    assert "to beto be" in rig.log(reader)
    (worker,) = [i for i in rig.resources("userassignedidentities") if "worker" in i["name"]]
    said = f"(client id {worker['clientId']}) lacks the role Storage Blob Data Reader"
    assert said in rig.finished(refused).reason


def test_a_failed_mount_is_explained_and_pauses_the_queue(rig):
    (role,) = [each for each in rig.resources("roleassignments") if "/words/" in each["id"]]
    rig.site.call("DELETE", role["id"])
    run_id = rig.submit("true")
    assert "Storage Blob Data Reader" in rig.finding("workers-cannot-start").evidence
    assert "a volume cannot be mounted" in rig.phase(run_id, "blocked").text
    until(lambda: not rig.pods("Pending"))
    rig.site.call("PUT", role["id"], role)
    rig.client.resume()
    assert rig.finished(run_id).state == "succeeded"


def pod_of(lane):
    return lane["spec"]["jobTargetRef"]["template"]["spec"]


def with_a_volume(**volume):
    return lambda lane: pod_of(lane)["volumes"].append({"name": "more", **volume})


def in_the_container(**changes):
    return lambda lane: pod_of(lane)["containers"][0].update(changes)


def in_the_trigger(**changes):
    return lambda lane: lane["spec"]["triggers"][0]["metadata"].update(changes)


def another_container(lane):
    pod_of(lane)["volumes"][-1]["csi"]["volumeAttributes"]["containerName"] = "private"


FROM_A_SECRET = {"name": "A", "valueFrom": {"secretKeyRef": {"name": "a", "key": "a"}}}
OTHER_AUDIENCE = {"sources": [{"serviceAccountToken": {"path": "a", "audience": "other"}}]}
REFUSED_LANES = [
    ("queue's own", lambda lane: lane["metadata"].update(name="another")),
    ("spares", lambda lane: lane["metadata"].update(name="spare-lane-9")),
    ("owned by a queue", lambda lane: lane["metadata"].pop("ownerReferences")),
    ("service account", lambda lane: pod_of(lane).update(serviceAccountName="default")),
    ("run the worker", in_the_container(command=["sh"])),
    ("run the worker", in_the_container(env=[FROM_A_SECRET])),
    ("run the worker", lambda lane: pod_of(lane).update(initContainers=[{"name": "first"}])),
    ("allowedImages", in_the_container(image=f"elsewhere.test/team/a@{DIGEST}")),
    ("volumes", with_a_volume(hostPath={"path": "/"})),
    ("volumes", with_a_volume(secret={"secretName": "other"})),
    ("volumes", with_a_volume(projected=OTHER_AUDIENCE)),
    ("volumes", another_container),
    ("stack's pools", lambda lane: pod_of(lane).update(nodeName="aks-system-0")),
    ("more pods", lambda lane: lane["spec"].update(maxReplicaCount=99)),
    ("more pods", lambda lane: lane["spec"]["jobTargetRef"].update(parallelism=9)),
    ("trigger", in_the_trigger(queueName=QUEUE)),
    ("trigger", in_the_trigger(endpointSuffix="elsewhere.test")),
    ("trigger", lambda lane: lane["spec"]["triggers"][0].update(type="metrics-api")),
]


def acting_as(rig, namespace, account, **spec):
    return Kube(rig.site, service_account_token(rig.kube, namespace, account, audiences=[], **spec))


def test_the_api_server_bounds_what_the_controller_and_a_worker_may_create(rig):
    counter = rig.counter(gpus="T4:1", image=push(rig, "red:2"))
    pod = rig.pod(counter.training().pod)["metadata"]
    (live,) = bound(rig)
    controller = acting_as(rig, f"{NAMESPACE}-gpu", "controller")

    def create(change):
        lane = copy.deepcopy({key: live[key] for key in ("apiVersion", "kind", "spec")})
        owners = live["metadata"]["ownerReferences"]
        lane["metadata"] = {"name": "spare-lane-4", "ownerReferences": owners}
        in_the_trigger(queueName="spare-lane-4")(lane)
        change(lane)
        return controller.create(f"{SCALED_JOBS}?dryRun=All", lane)

    assert create(lambda lane: None)
    by_its_tag = ("by its digest", in_the_container(image=push(rig, "red:2")))
    for said, change in [*REFUSED_LANES, by_its_tag]:
        with pytest.raises(KubeError, match=f'denied request: [^"]*{said}'):
            create(change)
    with pytest.raises(KubeError, match="more pods"):
        controller.merge(path_of(live), {"spec": {"maxReplicaCount": 99}})
    with pytest.raises(KubeError, match="only the annotations"):
        controller.merge(f"{SCALED_JOBS}/{QUEUE}", {"spec": {"maxReplicaCount": 1}})
    with pytest.raises(KubeError, match="only the annotations"):
        controller.delete(f"{SCALED_JOBS}/{QUEUE}")

    itself = {"kind": "Pod", "name": pod["name"]}
    worker = acting_as(rig, NAMESPACE, "worker", boundObjectRef=itself)

    def report(**about):
        involved = {**itself, "namespace": NAMESPACE, "uid": pod["uid"], **about}
        event = {"metadata": {"generateName": "event."}, "involvedObject": involved}
        return worker.create(f"/api/v1/namespaces/{NAMESPACE}/events", event)

    assert report()
    with pytest.raises(KubeError, match="only of its own pod"):
        report(uid="another")
    for kube in (controller, worker):
        with pytest.raises(KubeError, match="403"):
            kube.create(f"/api/v1/namespaces/{NAMESPACE}/pods", {"spec": pod_of(live)})
    with pytest.raises(KubeError, match="403"):
        worker.create(SCALED_JOBS, live)

    path = f"/api/v1/namespaces/{NAMESPACE}/pods/{pod['name']}?dryRun=All"
    controller.merge(path, {"metadata": {"annotations": {SCALE_UP_DELAY: "600s"}}})
    for change in (
        {"metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": None}}},
        {"metadata": {"annotations": {"other": "600s"}}},
        {"metadata": {"labels": {"other": "label"}}},
        {"spec": {"activeDeadlineSeconds": 600}},
    ):
        with pytest.raises(KubeError, match="only a pod's scale-up delay"):
            controller.merge(path, change)

    rig.client.pause()
    assert is_paused(bound(rig)[0])
    rig.client.resume()
    counter.finish()


def test_the_api_server_bounds_the_controllers_placeholders_and_its_changes_to_nodes(rig):
    controller = acting_as(rig, f"{NAMESPACE}-gpu", "controller")
    view = SimpleNamespace(pools=rig.client.connection.pools)
    wanted = StartPlaceholder("tried", DEFAULT_IMAGE, tuple(view.pools), ("node",), "")

    def create(action=wanted, **of_the_pod):
        def create_job(job):
            job["spec"]["template"]["spec"] |= of_the_pod
            controller.create(f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs?dryRun=All", job)

        perform(action, view, SimpleNamespace(create_job=create_job))

    create()
    for said, change in [
        ("no identity", {"serviceAccountName": "worker"}),
        ("no volume", {"volumes": [{"name": "s", "secret": {"secretName": "run-secrets"}}]}),
        ("stack's pools", {"nodeName": "node"}),
        ("image must", {"action": replace(wanted, image="other:1")}),
    ]:
        with pytest.raises(KubeError, match=f'denied request: [^"]*{said}'):
            create(**change)
    for node in rig.kube.items("/api/v1/nodes"):
        with pytest.raises(KubeError, match="The controller may"):
            path = f"/api/v1/nodes/{node['metadata']['name']}?dryRun=All"
            controller.merge(path, {"spec": {"taints": None, "unschedulable": True}})


def test_a_bound_lane_is_no_drift_and_destroy_leaves_nothing_of_it(rig):
    rig.counter(gpus=0).training()
    assert bound(rig) and rig.preview() == []
    rig.destroy()
    assert rig.kube.items("/apis/keda.sh/v1alpha1/scaledjobs") == []
    left = {each["resourceType"] for each in rig.inventory()["resources"]}
    assert left == {"resourcegroups", "storageaccounts", "containers", "roleassignments"}
    assert len(rig.resources("roleassignments")) == 1
