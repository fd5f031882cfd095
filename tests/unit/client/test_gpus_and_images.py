"""A request names its GPUs and its image, and is refused at once if its queue cannot give them."""

import hashlib
import io
import json
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
import requests

from spotwake import Request, SpotwakeError
from spotwake.client.reading.request_file import read_request, sweep
from spotwake.client.submitting import shapes, submission
from spotwake.model.fields import images
from support.shapes import DIGEST, FOUR_T4, NO_GPU, ONE_A100, connection_of

POOLS = {
    "t4": {"vmSize": FOUR_T4, "pricePerHour": 4},
    "a100": {"vmSize": ONE_A100, "pricePerHour": 2},
    "cpu": {"vmSize": NO_GPU, "pricePerHour": 0.1},
    "steady": {"vmSize": FOUR_T4, "priority": "Regular", "pricePerHour": 9},
    "h100": {"vmSize": "Standard_NC40ads_H100_v5"},
}
QUEUES = {
    "queue": {"pools": ["t4", "a100", "cpu"], "onDemandPools": ["steady"]},
    "big": {"pools": ["h100"]},
}
STACK = connection_of(POOLS, QUEUES)


def read(text):
    return read_request(io.BytesIO(f"command: train\nqueue: queue\n{text}".encode()), "run.yaml")


def sizes(text, stack=STACK):
    return submission.plan(stack, [read(text)]).sizes[0]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("", []),
        ("gpus: 0", ["0"]),
        ("gpus: 1", ["1"]),
        ("gpus: 2", ["T4:2"]),
        ("gpus: t4", ["T4:1"]),
        ("gpus: T4:3", ["T4:3"]),
        ("gpus: {T4: 2}", ["T4:2"]),
        ("gpus: [A100:1, T4:2]", ["A100:1", "T4:2"]),
        ("gpus: [A100: 1, T4: 2]", ["A100:1", "T4:2"]),
        ("gpus: A100, T4:2", ["A100:1", "T4:2"]),
        ("gpus: [H200:8, A100]", ["A100:1"]),
        ("gpus: [A100, T4]\ndeadline: 1d", ["T4:1"]),
        ("gpus: [A100, T4]\nnodes: 2", ["T4:1"]),
        ("image: python:3.12", ["default"]),
    ],
)
def test_gpus_become_the_sizes_that_the_queue_can_give(typed, expected):
    assert sizes(typed) == expected


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("gpus: 8", "for `8`. It has T4:1 to T4:4, A100:1, 0 for a node without GPUs. Ask for"),
        ("gpus: H100", "Name a queue that gives it: big"),
        ("gpus: T4:4\nnodes: 2", "can hold only 1 at once"),
        ("gpus: A100\ndeadline: 1d", "no on-demand pool to fall back on that gives these `gpus`"),
        ("gpus: 0.5", "a model with a count such as T4:2"),
        ("gpus: T4:0", "a model with a count such as T4:2"),
        ("gpus: -1", "a model with a count such as T4:2"),
        ("gpus: []", "a model with a count such as T4:2"),
        ("accelerators: T4:1", "Write it as in `gpus: T4:2`"),
        ("image: https://contoso.azurecr.io/a", "as `docker pull` takes it"),
        ("image: Trainer:7", "in lower case"),
    ],
)
def test_what_no_pool_can_give_is_refused_with_what_there_is(typed, said):
    with pytest.raises(SpotwakeError) as refusal:
        sizes(typed)
    assert said in str(refusal.value)


def test_a_stack_without_spare_lanes_says_so():
    with pytest.raises(SpotwakeError, match="`spareLanes`"):
        sizes("gpus: 1", connection_of(POOLS, QUEUES, spares=0))


def test_a_cost_limit_is_counted_with_the_prices_of_the_runs_own_pools():
    assert submission.plan(STACK, [read("gpus: 0\nmax_cost: 5")]).prices == {"cpu": 0.1}


def test_a_grid_varies_the_gpus_and_the_image():
    grid = sweep(read(""), ["gpus=1,T4:2", "image=a:1,b:1"])
    assert [each.image for each in grid] == ["a:1", "b:1"] * 2
    assert submission.plan(STACK, grid).sizes == [["1"], ["1"], ["T4:2"], ["T4:2"]]
    assert sweep(read(""), ["env.image=Cat.png"])[0].image is None


@pytest.mark.parametrize(
    ("place", "admitted", "refused"),
    [
        ("contoso.azurecr.io/", "Contoso.azurecr.io/a/b:7", "contoso.azurecr.io.example/a"),
        ("contoso.azurecr.io", "contoso.azurecr.io/a", "contoso.azurecr.io.example/a"),
        ("ghcr.io/team/*", "ghcr.io/team/a", "ghcr.io/teammate/a"),
        ("pytorch/", "pytorch/pytorch:2", "ghcr.io/pytorch/pytorch"),
        ("python", "docker.io/library/python:3.12", "python2"),
    ],
)
def test_allowed_images_admit_whole_names_only(place, admitted, refused):
    stack = connection_of(POOLS, QUEUES, allowed_images=[images.place(place)])
    assert sizes(f"image: {admitted}", stack)
    with pytest.raises(SpotwakeError, match="added to `allowedImages`"):
        sizes(f"image: {refused}", stack)


class Registry:
    """This answers in place of the network, as the distribution protocol and Azure describe."""

    def __init__(self, monkeypatch):
        self.calls, self.status, self.headers = [], 200, {"Docker-Content-Digest": DIGEST}
        self.credential = SimpleNamespace(get_token=lambda scope: SimpleNamespace(token="entra"))
        monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", self.send)

    def send(self, request, **_):
        url, reply = urlsplit(request.url), requests.Response()
        given = {key: value for key, (value,) in parse_qs(request.body or url.query).items()}
        self.calls.append((request.method, url.netloc + url.path, given))
        reply.status_code, reply.request, body = 200, request, {}
        if url.path == "/oauth2/exchange":
            body = {"refresh_token": f"for-{given['access_token']}"}
        elif url.path == "/oauth2/token":
            body = {"access_token": "granted"} if given["refresh_token"] == "for-entra" else {}
        elif url.path == "/token":
            body = {"token": "granted"}
        elif request.headers.get("Authorization") == "Bearer granted":
            reply.status_code = self.status
            reply.headers.update(self.headers)
        else:
            reply.status_code = 401
            reply.headers["WWW-Authenticate"] = 'Bearer realm="https://auth.test/token",service="s"'
        reply.raw = io.BytesIO(json.dumps(body).encode())
        return reply

    def pinned(self, image):
        return shapes.pinned(image, self.credential)


@pytest.fixture
def registry(monkeypatch):
    return Registry(monkeypatch)


def test_a_public_tag_is_pinned_without_the_users_token(registry):
    assert registry.pinned("python:3.12") == f"docker.io/library/python@{DIGEST}"
    manifest = ("HEAD", "registry-1.docker.io/v2/library/python/manifests/3.12", {})
    token = ("GET", "auth.test/token", {"service": "s", "scope": "repository:library/python:pull"})
    assert registry.calls == [manifest, token, manifest]


def test_the_users_token_goes_only_to_an_azure_registry_itself(registry):
    assert registry.pinned("team.azurecr.io/a") == f"team.azurecr.io/a@{DIGEST}"
    assert {place.partition("/")[0] for _, place, _ in registry.calls} == {"team.azurecr.io"}


def test_an_image_with_a_digest_needs_no_registry(registry):
    assert (registry.pinned(f"a.test/b:7@{DIGEST}"), registry.calls) == (f"a.test/b@{DIGEST}", [])


def test_a_registry_that_names_no_digest_has_its_manifest_hashed(registry):
    registry.headers = {}
    assert registry.pinned("a.test/b").endswith(hashlib.sha256(b"{}").hexdigest())


@pytest.mark.parametrize(
    ("image", "status", "said"),
    [
        ("a.test/b:7", 404, "there is no image a.test/b:7"),
        ("a.test/b", 401, "there is no public image"),
        ("team.azurecr.io/b", 401, "Ask for the role AcrPull"),
        ("a.test/b", 503, "name the image by its digest"),
    ],
)
def test_a_tag_that_cannot_be_pinned_is_refused_with_the_remedy(registry, image, status, said):
    registry.status = status
    with pytest.raises(SpotwakeError, match=said):
        registry.pinned(image)


@pytest.mark.parametrize(
    "fields",
    [
        {"inputs": {"../data": "x"}},
        {"inputs": {"/data": "x"}},
        {"inputs": {"data": "x", "data/more": "y"}},
        {"inputs": {"data/train": "x"}, "outputs": ["."]},
        {"inputs": {"./data": "x"}, "outputs": ["data/out"]},
    ],
)
def test_an_inputs_path_stays_inside_the_working_folder_and_apart_from_others(fields):
    with pytest.raises(ValueError, match=r"inside the working folder|paths apart"):
        Request(command="train", **fields)
