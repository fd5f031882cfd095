"""A user's own code, inputs and requirements."""

import json
import os
import ssl
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import boto3
import pytest
import torch
from moto.server import ThreadedMotoServer

from support.rig import AWS_SECRETS
from support.wheels import write_wheel

COPY_INPUTS = 'cp -r "$SPOTWAKE_INPUT_DIR"/. "$SPOTWAKE_OUTPUT_DIR"'


def outputs(rig, run_id, folder):
    assert rig.finished(run_id).state == "succeeded", rig.log(run_id)
    rig.spotwake("fetch", run_id, folder)
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_a_folder_is_uploaded_once_and_its_text_stays_text(rig, tmp_path):
    hostile = "$(touch x) `y` 'z\" ; *"
    request = {
        "name": hostile,
        "code": ".",
        "command": ["./train.sh", hostile],
        "env": {"A": hostile},
    }
    job = tmp_path / "my job"
    job.mkdir()
    (job / "run.yaml").write_text(json.dumps(request))
    (job / ".env").write_text("TOKEN=private")
    (job / "train.sh").write_text(
        '#!/bin/sh\n{ ls -A; printf "%s\\n" "$1" "$A"; } > "$SPOTWAKE_OUTPUT_DIR/seen"'
    )
    (job / "train.sh").chmod(0o755)

    def uploads():
        return [(each.name, each.etag) for each in rig.blobs.listing("uploads/")]

    before = uploads()
    assert sorted(rig.json("submit", job, "--dry-run")["code"]) == ["run.yaml", "train.sh"]
    assert "HF_TOKEN" in rig.spotwake("submit", job, "--set=secrets=HF_TOKEN", code=1).stderr
    assert uploads() == before
    first = rig.json("submit", cwd=job)["id"]
    stored = uploads()
    rig.conditions(hold_blob=r"^PUT \S*uploads/[^?\s]* ")  # sending any bytes again would hang
    rig.json("submit", job, "--set", "env.A=other")
    assert dict(uploads()).keys() == dict(stored).keys() != dict(before).keys()
    # Each has a new ETag, which protects it from a deletion that is under way.
    assert set(uploads()) & set(stored) == set(before)
    seen = outputs(rig, first, tmp_path / "out")["seen"].decode().splitlines()
    assert seen == ["run.yaml", "train.sh", hostile, hostile]
    assert hostile in rig.spotwake("list").stdout


@pytest.fixture
def web(rig, tmp_path):
    """Serves tmp_path over HTTPS."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(rig.sandbox.folder / "tls.crt", rig.sandbox.folder / "tls.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        yield f"https://localhost:{server.server_port}"
        server.shutdown()


@pytest.fixture
def s3(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    keys = {name.lower(): value for name, value in AWS_SECRETS.items()}
    url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    yield boto3.client("s3", endpoint_url=url, region_name="us-east-1", **keys)
    server.stop()


def test_inputs_come_from_disk_blob_https_and_s3(rig, tmp_path, web, s3):
    large = os.urandom(9 * 1024**2)
    (tmp_path / "local/deep").mkdir(parents=True)
    (tmp_path / "local/deep/a b").write_bytes(large)
    s3.create_bucket(Bucket="team")
    for key, data in {"set/deep/x": large, "set/y": b"y", "set2/not-ours": b"no"}.items():
        s3.put_object(Bucket="team", Key=key, Body=data)
        rig.blobs.write(f"datasets/{key}", data)
    rig.blobs.write("datasets/set/empty", b"")
    inputs = {
        "disk": str(tmp_path / "local"),
        "web": f"{web}/local/deep/a%20b",
        "blob": f"{rig.connection.container_url}/datasets/set",
        "s3": "s3://team/set",
    }
    env = {"AWS_ENDPOINT_URL": s3.meta.endpoint_url}
    run_id = rig.submit(COPY_INPUTS, inputs=inputs, env=env, secrets=list(AWS_SECRETS))
    keyless = rig.submit("true", inputs={"s3": "s3://team/set/y"}, env=env, retries=0)
    missing = rig.submit("true", inputs={"web": f"{web}/missing?sig=private"}, retries=0)
    assert outputs(rig, run_id, tmp_path / "out") == {
        **dict.fromkeys(["disk/deep/a b", "web/a b", "blob/deep/x", "s3/deep/x"], large),
        **dict.fromkeys(["blob/y", "s3/y"], b"y"),
        "blob/empty": b"",
    }
    assert "403" in rig.finished(keyless).reason
    reason = rig.finished(missing).reason
    assert reason.startswith("the code or an input could not be fetched")
    assert "404" in reason
    assert "private" not in reason


def test_requirements_are_installed_beside_the_images_torch(rig, tmp_path):
    write_wheel(tmp_path, "extra", requires="torch")
    (tmp_path / "requirements.txt").write_text("./extra-1-py3-none-any.whl\n")
    rig.conditions(egress=False)
    rig.clear_jobs()
    where = "import extra, importlib.util as u; print(u.find_spec('torch').origin)"
    requirements = str(tmp_path / "requirements.txt")
    good = rig.submit(["python", "-c", where], code=str(tmp_path), requirements=requirements)
    bad = rig.submit("echo started", requirements=["no-such-package"], retries=0)
    assert rig.finished(good).state == "succeeded"
    assert torch.__file__ in rig.log(good).splitlines()
    assert rig.finished(bad).reason.startswith("the requirements could not be installed")
    assert "started" not in rig.log(bad).splitlines()


@pytest.mark.slow
def test_gpu_check_fails_at_the_first_gate_on_a_cpu_and_stores_the_evidence(rig):
    rig.clear_jobs()
    rig.conditions(gpu="hidden")
    evidence = rig.json("gpu-check", code=1)
    (gate,) = evidence["gates"]
    assert (gate["name"], gate["passed"]) == ("identity", False)
    assert "this is a CPU" in gate["finding"]
    run = rig.client.status(evidence["id"])
    assert (run.state, run.attempts[0].device) == ("failed", "cpu")
    assert rig.output(run.id, "evidence.json")["gates"] == [gate]
