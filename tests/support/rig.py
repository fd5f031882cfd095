"""A sandbox with a copy of the project, driven as a user would drive it."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from unittest import mock

import yaml
from azure.core.exceptions import HttpResponseError
from azure.identity import WorkloadIdentityCredential
from azure.servicebus import ServiceBusMessage

from spotwake import Client, Connection, Request
from spotwake.azure.resource_manager import COMPUTE_API, ResourceManager
from spotwake.azure.service_bus import open_bus
from spotwake.cluster.api import vm_of
from spotwake.labels import CONTROLLER, NAME_LABEL, PLACEHOLDER, POOL_LABEL
from spotwake.model.timers import ControllerTimers, Timers, WorkerTimers
from spotwake.storage.blobs import open_container
from spotwake.storage.snapshots import snapshots
from spotwake_ops.checks.doctor import examine
from spotwake_sandbox.conditions import Conditions
from spotwake_sandbox.demo import ONE_STATE_WRITE
from spotwake_sandbox.host import processes
from spotwake_sandbox.kube import Kube
from spotwake_sandbox.sandbox import Sandbox
from spotwake_sandbox.simulated.pods.containers import POD
from spotwake_sandbox.site import NO_ID
from support import ROOT
from support.command_server import run_spotwake
from support.counter import Counter
from support.program_server import forking_environment
from support.waiting import until

QUEUE = "training-requests"
NAMESPACE = "spotwake-sandbox"
HOURLY = 360
_NO_PLACEHOLDERS = f"labelSelector={NAME_LABEL}!={PLACEHOLDER}"
AWS_SECRETS = {"AWS_ACCESS_KEY_ID": "AKIA-made-up", "AWS_SECRET_ACCESS_KEY": "made-up-secret"}
QUICK = {"boot_seconds": 0.5, "pull_seconds": 0, "minute_seconds": 60, "notice_seconds": 20}
# Only waits are shortened. More frequent heartbeats would cost more CPU time than they save, and
# a shorter silence would let a loaded machine make a live worker look dead.
SHORT_TIMERS = Timers(
    worker=WorkerTimers(first_back_off_seconds=1, quiet_seconds=2),
    controller=ControllerTimers(
        round_seconds=2, thorough_seconds=10, settled_seconds=30, scan_pause_seconds=3
    ),
)


def outcomes(run):
    return [attempt.outcome for attempt in run.attempts]


def copy_project(folder, environment=sys.prefix):
    folder.mkdir(parents=True)
    for path in [ROOT / "__main__.py", *ROOT.glob("Pulumi*.yaml")]:
        shutil.copy(path, folder)
    (folder / ".venv").symlink_to(environment)
    return folder


@contextmanager
def running_rig(folder, timers=Timers()):
    sandbox = Sandbox(folder / "sandbox")
    sandbox.start()
    try:
        project = copy_project(folder / "project", forking_environment())
        sandbox.create_stack(project)
        with mock.patch.dict(os.environ, sandbox.environment()):
            rig = Rig(sandbox, project, timers=timers)
            rig.reset_conditions()
            yield rig
    finally:
        sandbox.stop()


class Rig:
    def __init__(self, sandbox, project, stack="sandbox", timers=Timers()):
        self.sandbox, self.project, self.stack = sandbox, project, stack
        self.timers, self.site = timers, sandbox.site
        self.kube = Kube(self.site)

    def environment(self, user):
        ours = {
            processes.OWNER: str(self.sandbox.folder),
            "SPOTWAKE_SANDBOX_TIMERS": self.timers.model_dump_json(),
        }
        return {**os.environ, **self.sandbox.environment(user), **ours}

    def start(self, *command, user="you", env=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            list(map(str, command)),
            env=self.environment(user) | (env or {}),
            text=True,
            **{"cwd": self.project, **pipes, **options},
        )

    def command(self, *command, stdin="", code=0, **options):
        process = self.start(*command, **options)
        out, err = process.communicate(stdin, timeout=300)
        assert code is None or process.returncode == code, out + err
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def pulumi(self, *arguments, **options):
        flags = ["--stack", self.stack, "--non-interactive"]
        return self.command("pulumi", *arguments, *flags, **options)

    def change(self, *arguments, env=None, **options):
        """Run a Pulumi command that changes the stack, with no preview and no question."""
        env = ONE_STATE_WRITE | (env or {})
        return self.pulumi(*arguments, "--yes", "--skip-preview", env=env, **options)

    def up(self, *arguments, **options):
        result = self.change("up", *arguments, **options)
        for stale in ("connection", "client", "blobs"):
            self.__dict__.pop(stale, None)
        return result

    def destroy(self, **options):
        return self.change("destroy", **options)

    def preview(self, **options):
        """What would change, as (operation, type, name)."""
        steps = json.loads(self.pulumi("preview", "--json", **options).stdout)["steps"]
        parts = [(step["op"], *step["urn"].split("::")[2:]) for step in steps]
        return sorted(
            (op, kind.split(":")[-1], name)
            for op, kind, name in parts
            if op not in ("same", "refresh")
        )

    def spotwake(self, *arguments, stdin="", code=0, user="you", env=None, cwd=None):
        """Run the command. With `env` it starts afresh, since that may change what it imports."""
        assert self.connection
        ours, cwd = {"SPOTWAKE_CONNECTION": str(self.connection_file)}, cwd or self.project
        if env:
            options = {"stdin": stdin, "user": user, "env": ours | env, "cwd": cwd}
            result = self.command("spotwake", *arguments, code=None, **options)
        else:
            env = self.environment(user) | ours | self.trusting_only_the_sandbox
            result = run_spotwake(arguments, stdin, env, cwd)
        assert code in (None, result.returncode), result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return result

    def json(self, *arguments, **options):
        return json.loads(self.spotwake(*arguments, "--json", **options).stdout)

    @contextmanager
    def settings(self):
        """The stack's spotwake settings, to change in place."""
        file = self.project / f"Pulumi.{self.stack}.yaml"
        stack = yaml.safe_load(file.read_text())
        ours = [key for key in stack["config"] if key.startswith("spotwake:")]
        settings = {key.removeprefix("spotwake:"): stack["config"].pop(key) for key in ours}
        yield settings
        stack["config"] |= {f"spotwake:{key}": value for key, value in settings.items()}
        file.write_text(yaml.safe_dump(stack))

    def deploy(self, nodes=1, **queue):
        with self.settings() as settings:
            settings["pools"]["gpupool"]["maxNodes"] = nodes
            settings["queues"][QUEUE] |= queue
        self.up()
        return self

    def harden(self, **changes):
        """Take the settings of Pulumi.prod.yaml, with pods that fit this machine."""
        prod = yaml.safe_load((ROOT / "Pulumi.prod.yaml").read_text())["config"]
        ours = {key.removeprefix("spotwake:"): prod[key] for key in prod if "spotwake:" in key}
        with self.settings() as settings:
            settings |= {**ours, "target": "sandbox", "queues": settings["queues"], **changes}
        return self

    def provide(self, group, path="", **properties):
        """Create something that is not the stack's, and return its id."""
        whole = f"/subscriptions/{NO_ID}/resourceGroups/{group}"
        if not self.site.call("GET", whole):
            self.site.call("PUT", whole, {"location": "italynorth"})
        if path:
            self.site.call("PUT", whole := f"{whole}/providers/Microsoft.{path}", properties)
        return whole

    def sabotage(self, faults):
        """From the next `up` on, apply each line of Python to the `props` of its kind."""
        cases = "".join(f"    if kind == {kind!r}:\n        {line}\n" for kind, line in faults)
        hook = (
            "def sabotage(args):\n"
            "    kind, props, name = args.type_.split(':')[-1], args.props, args.name\n"
            f"{cases}    return pulumi.ResourceTransformationResult(props, args.opts)\n"
            "pulumi.runtime.register_stack_transformation(sabotage)\n"
        )
        program = (ROOT / "__main__.py").read_text()
        (self.project / "__main__.py").write_text(
            program.replace("import pulumi\n", f"import pulumi\n{hook}", 1)
        )

    def other_stack(self, name):
        shutil.copy(ROOT / "Pulumi.sandbox.yaml", self.project / f"Pulumi.{name}.yaml")
        self.sandbox.create_stack(self.project, name)
        return Rig(self.sandbox, self.project, name, self.timers)

    @property
    def trusting_only_the_sandbox(self):
        """These variables spare each new connection the loading of all the usual authorities."""
        return dict.fromkeys(("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"), self.site.ca)

    @property
    def connection_file(self):
        return self.project / f"connection-{self.stack}.json"

    @cached_property
    def connection(self):
        output = self.pulumi("stack", "output", "connection", "--json").stdout
        self.connection_file.write_text(output)
        return Connection.from_file(self.connection_file)

    def credential(self, user="you"):
        variables = self.sandbox.environment(user)
        return WorkloadIdentityCredential(
            client_id=variables["AZURE_CLIENT_ID"],
            token_file_path=variables["AZURE_FEDERATED_TOKEN_FILE"],
        )

    @cached_property
    def client(self):
        return Client(self.connection, self.credential())

    @cached_property
    def blobs(self):
        return open_container(self.connection.container_url, self.credential())

    def send(self, body, queue=QUEUE):
        """A message as any other program might send it."""
        bus = open_bus(self.connection.service_bus, self.credential())
        with bus, bus.get_queue_sender(queue) as sender:
            sender.send_messages(ServiceBusMessage(body))

    def finding(self, name, subject=""):
        """Wait until `doctor` has a finding of that name, and return it."""

        def found():
            time.sleep(1)  # an examination makes dozens of requests
            return [f for f in examine(self.client) if f.name == name and subject in f.subject]

        return until(found, 180)[0]

    def submit(self, command, **fields):
        return self.client.submit(Request(command=command, **fields)).id

    def counter(self, **fields):
        return Counter(self, lambda command: self.submit(command, **fields))

    def share(self, file):
        """Return a copy of the file that pods can read."""
        copy = self.site.shared / file.name
        return copy if copy.exists() else Path(shutil.copy(file, copy))

    def until(self, run_id, condition, seconds=120):
        """Return the run once it meets the condition. Each look costs three processes CPU time."""

        def met():
            return run if condition(run := self.client.status(run_id)) else None

        return until(met, seconds, longest_pause=1)

    def finished(self, run_id, seconds=180):
        return self.until(run_id, lambda run: run.finished, seconds)

    def log(self, run_id):
        return b"".join(self.client.logs(run_id)).decode()

    def output(self, run_id, name="result.json"):
        folder = self.project / f"outputs-{run_id}"
        self.client.fetch(run_id, folder)
        return json.loads((folder / name).read_text())

    def phase(self, run_id, name):
        """Waits for the run to be in that phase, and gives it."""

        def is_there():
            phase = self.client.phase(self.client.status(run_id))
            return phase if phase.name == name else None

        return until(is_there)

    def damage(self, checkpoint):
        piece = snapshots.read_manifest(self.blobs, checkpoint).pieces[0]
        self.blobs.write(piece.blob, b"damaged")

    @contextmanager
    def without_the_controller(self):
        home = f"namespaces/spotwake-{self.stack}-gpu"
        deployment = f"/apis/apps/v1/{home}/deployments/{CONTROLLER}"
        self.kube.merge(deployment, {"spec": {"replicas": 0}})
        try:
            until(lambda: not self.controller_pods())
            yield
        finally:
            self.kube.merge(deployment, {"spec": {"replicas": 1}})

    def controller_pods(self):
        pods = f"/api/v1/namespaces/spotwake-{self.stack}-gpu/pods"
        return self.kube.items(f"{pods}?labelSelector={NAME_LABEL}={CONTROLLER}")

    def lose_locks(self):
        """As any change to a queue does."""
        for queue in self.resources("queues"):
            self.site.call("PUT", queue["id"], queue)

    def on_vm(self, node, method, action="", **query):
        vm = vm_of(self.kube.get(f"/api/v1/nodes/{node}"))
        arm = ResourceManager(self.site.url, self.credential())
        arm.call(method, vm + action, COMPUTE_API, **query)

    def empty_pools(self):
        """Remove every Job and GPU node."""
        self.clear_jobs()
        arm = ResourceManager(self.site.url, self.credential())
        for node in self.kube.items(f"/api/v1/nodes?labelSelector={POOL_LABEL}"):
            try:
                arm.call("DELETE", vm_of(node), COMPUTE_API, forceDeletion="true")
            except HttpResponseError as error:  # an earlier eviction can take it at any moment
                assert error.status_code == 404
        until(lambda: "gone" not in self.gpu_vms().values())

    def become_idle(self):
        """End whatever a test has left running or queued, so that the next one starts afresh."""
        self.reset_conditions()
        if self.messages()["active"]:
            self.client.resume()
            for run in self.client.list(limit=None):
                if run.state in ("queued", "running"):
                    self.client.cancel(run.id)
            until(lambda: self.messages()["active"] == 0)

    def conditions(self, **changes):
        assert changes.get("notice_seconds", 0) <= 30, "Azure gives no more"
        self.site.call("PATCH", "/conditions", changes)

    def reset_conditions(self):
        self.conditions(**Conditions(**QUICK, keda_is_strict=True).model_dump())

    def inventory(self):
        return self.site.call("GET", "/inventory")

    def resources(self, kind):
        return [each for each in self.inventory()["resources"] if each["resourceType"] == kind]

    def messages(self, queue=QUEUE):
        return self.inventory()["queues"][queue]

    def gpu_vms(self):
        return {
            node: state for node, state in self.inventory()["vms"].items() if "system" not in node
        }

    def pods(self, *phases):
        """Return the workers' pods."""
        pods = self.kube.items(f"/api/v1/namespaces/spotwake-{self.stack}/pods?{_NO_PLACEHOLDERS}")
        return [pod for pod in pods if not phases or pod["status"]["phase"] in phases]

    def pod(self, name):
        return self.kube.get(f"/api/v1/namespaces/spotwake-{self.stack}/pods/{name}")

    def jobs(self, which=_NO_PLACEHOLDERS):
        return self.kube.items(f"/apis/batch/v1/namespaces/spotwake-{self.stack}/jobs?{which}")

    def placeholders(self):
        return self.jobs(f"labelSelector={NAME_LABEL}={PLACEHOLDER}")

    def clear_jobs(self):
        for job in self.jobs() + self.placeholders():
            path = "/apis/batch/v1/namespaces/{namespace}/jobs/{name}".format(**job["metadata"])
            self.kube.delete(path, propagationPolicy="Background")

    def pod_logs(self, name="*"):
        logs = (self.sandbox.folder / "logs/pods").glob(f"{name}.log")
        return "".join(log.read_text() for log in logs)

    def run_file(self, attempt, name):
        """In the attempt's folder on its node, or None if it is not there yet."""
        uid = self.pod(attempt.pod)["metadata"]["uid"]
        return next((self.sandbox.folder / "pods" / uid).glob(f"scratch/.spotwake/{name}"), None)

    def processes_of(self, attempt):
        """The pod's processes, the worker first."""
        found = processes.marked(POD, self.pod(attempt.pod)["metadata"]["uid"])
        found = [process for process in found if process.name() != "bwrap"]
        return sorted(found, key=lambda process: process.ppid() in [each.pid for each in found])
