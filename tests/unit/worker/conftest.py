import pytest

from support.attempts import as_if_alone_in_a_container, quick_world


@pytest.fixture(autouse=True)
def _alone(monkeypatch):
    with as_if_alone_in_a_container(monkeypatch):
        yield


@pytest.fixture
def world(tmp_path, monkeypatch):
    with quick_world(tmp_path, monkeypatch) as world:
        yield world
