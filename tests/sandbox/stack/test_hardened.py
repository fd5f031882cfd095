"""The settings of Pulumi.prod.yaml, with a vault and mirrors. The last test destroys the stack."""

import functools
import json
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from spotwake_sandbox.demo import leftovers
from spotwake_sandbox.kube import Kube, KubeError
from spotwake_sandbox.simulated.azure.entra import AKS
from spotwake_sandbox.site import object_id
from support.rig import NAMESPACE, QUEUE
from support.waiting import until
from support.wheels import write_wheel

pytestmark = pytest.mark.slow

SECRET = "hf_from-the-vault"
VAULT = "KeyVault/vaults/team"
TOKEN = "metadata/identity/oauth2/token?api-version=2018-02-01&resource=x"
# Asks the sandbox's stand-in for the node's identity, directly and through the relay.
ASK_FOR_THE_NODES_IDENTITY = f"""
import json, os, sys, urllib.request
opener, answers = urllib.request.build_opener(urllib.request.ProxyHandler({{}})), []
for url in (sys.argv[1] + "/" + os.environ["SPOTWAKE_NODE"], os.environ["SPOTWAKE_METADATA_URL"]):
    try:
        answers += json.load(opener.open(urllib.request.Request(url + "/{TOKEN}", None, {{"Metadata": "true"}})))
    except OSError as error:
        answers.append(type(error).__name__)
json.dump(answers, open(os.environ["SPOTWAKE_OUTPUT_DIR"] + "/result.json", "w"))
"""  # noqa: E501


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    (folder / "mirrored").mkdir()
    write_wheel(folder / "mirrored", "mirrored")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def deployed(empty, index):
    empty.provide("shared", VAULT, properties={"enableRbacAuthorization": True})
    empty.provide("shared", f"{VAULT}/secrets/hf-token", value=SECRET)
    abac = {"roleAssignmentMode": "AbacRepositoryPermissions"}
    empty.provide("shared", "ContainerRegistry/registries/mirror", **abac)
    empty.before = leftovers(empty.site)
    empty.harden(
        operators=[{"id": object_id("op"), "principalType": "User", "userPrincipalName": "op"}],
        submitters=[{"id": object_id("you"), "principalType": "User"}],
        keyVault={"name": "team", "resourceGroup": "shared", "secrets": {"HF_TOKEN": "hf-token"}},
        registry={"name": "mirror", "resourceGroup": "shared"},
        images={
            "devicePlugin": "mirror.azurecr.io/k8s-device-plugin:v0.18.0",
            "python": "mirror.azurecr.io/python:3.12",
        },
        packageIndex=index,
    )
    return empty.deploy(nodes=3, image="mirror.azurecr.io/trainer:1")


def test_a_second_up_is_empty(rig):
    rig.up("--expect-no-changes")


def test_a_spare_is_parked_with_the_image_and_starts_at_the_early_warning(rig):
    def parked():
        return [node for node, state in rig.gpu_vms().items() if state == "deallocated"]

    rig.conditions(minute_seconds=1, early_warning="served")
    counter = rig.counter()
    counter.training()
    (spare,) = until(parked)
    (listed,) = rig.kube.get(f"/api/v1/nodes/{spare}")["status"]["images"][-1]["names"]
    assert listed == "mirror.azurecr.io/trainer:1"
    rig.conditions(minute_seconds=60, early_warning="raised")
    until(lambda: rig.gpu_vms()[spare] == "running")
    assert len(counter.finish().attempts) == 1


def test_an_operators_drill_passes_on_notices_from_the_relay_alone(rig):
    rig.conditions(drain=False)
    result = rig.spotwake("drill", "--seconds", 12, "--json", user="op", code=None)
    if "Give more --seconds" in " ".join(result.stderr.split()):  # the machine has stalled
        result = rig.spotwake("drill", "--seconds", 60, "--json", user="op", code=None)
    assert result.returncode == 0, result.stdout + result.stderr
    drill = json.loads(result.stdout)
    assert (drill["identical"], drill["steps_redone"]) == (True, 0)
    assert "Preempt event" in rig.pod_logs()


def test_an_operator_diagnoses_and_pauses_and_is_no_administrator(rig):
    assert rig.json("doctor", user="op")["healthy"]
    for command in ("pause", "resume"):
        rig.spotwake(command, user="op")
    operator = Kube(rig.site, rig.credential("op").get_token(f"{AKS}/.default").token)
    for refused in (
        lambda: operator.get(f"/api/v1/namespaces/{NAMESPACE}/secrets"),
        lambda: operator.get("/api/v1/namespaces/kube-system/pods"),
        lambda: operator.delete(f"/api/v1/namespaces/{NAMESPACE}"),
    ):
        with pytest.raises(KubeError, match="403"):
            refused()


def test_submitted_code_gets_the_nodes_identity_only_without_the_policy(rig):
    def answers():
        stand_in = rig.sandbox.environment()["SPOTWAKE_SANDBOX_METADATA_URL"]
        run_id = rig.submit(["python3", "-c", ASK_FOR_THE_NODES_IDENTITY, stand_in])
        return rig.output(rig.finished(run_id).id)

    assert answers() == ["RemoteDisconnected", "HTTPError"]
    path = f"/apis/networking.k8s.io/v1/namespaces/{NAMESPACE}/networkpolicies/workers"
    rig.kube.merge(path, {"spec": {"podSelector": {"matchLabels": {"no": "pod"}}}})
    assert answers() == ["access_token", "HTTPError"]
    rig.kube.merge(path, {"spec": {"podSelector": {"matchLabels": None}}})


def test_a_run_needs_only_the_mirrors_and_the_vault(rig):
    rig.conditions(egress=False)
    rig.clear_jobs()
    command = 'python3 -c "import mirrored" && echo "token=$HF_TOKEN length=${#HF_TOKEN}"'
    run = rig.finished(rig.submit(command, requirements=["mirrored"], secrets=["HF_TOKEN"]))
    assert f"token=*** length={len(SECRET)}" in rig.log(run.id)
    pods = rig.kube.items("/api/v1/pods")
    images = {pod["spec"]["containers"][0]["image"] for pod in pods}
    assert [image.partition("/")[0] for image in images] == ["mirror.azurecr.io"] * 3
    state = rig.pulumi("stack", "export", "--show-secrets").stdout
    assert SECRET not in state + json.dumps(pods)


def test_from_outside_each_closed_door_is_named(rig):
    rig.conditions(outside=True)
    said = rig.spotwake("submit", "-", stdin="command: 'true'", code=1).stderr
    assert "admits only its own network" in " ".join(said.split())
    findings = rig.json("doctor", user="op", code=1)["findings"]
    assert [each["name"] for each in findings] == ["closed-network", "cluster-unreachable"]
    assert "203.0.113.0/24" in findings[1]["evidence"]


def test_doctor_names_a_dns_link_that_has_gone(rig):
    def closed():
        found = rig.json("doctor", user="op", code=None)["findings"]
        return [each["subject"] for each in found if each["name"] == "closed-network"]

    (link,) = [each for each in rig.resources("virtualnetworklinks") if "servicebus" in each["id"]]
    rig.site.call("DELETE", link["id"])
    assert until(closed)[0] == f"KEDA, for {QUEUE}"
    rig.site.call("PUT", link["id"], link)


def test_destroy_leaves_nothing(rig):
    rig.destroy()
    assert leftovers(rig.site) == rig.before
