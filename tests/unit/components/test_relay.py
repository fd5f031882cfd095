"""The notice relay, in front of a made-up metadata service on loopback."""

import pytest
import requests

from spotwake_components.pools import relay_program
from support.metadata import metadata_service

EVENTS = {"DocumentIncarnation": 1, "Events": [{"EventType": "Preempt"}]}
WARNED = {"Events": [{"EventType": "SpotRebalanceRecommendation"}]}


@pytest.fixture
def relay(request):
    served = getattr(request, "param", {"2020-07-01": EVENTS})
    with metadata_service(served) as service, requests.Session() as session:
        relay = relay_program.Relay(service.url, "node")
        with relay_program.serve(relay, "127.0.0.1", 0) as server:
            session.trust_env, url = False, f"http://127.0.0.1:{server.server_port}"
            relay.asked = service.asked
            relay.send = lambda path, method="GET": session.request(method, url + path)
            yield relay
            server.shutdown()


@pytest.mark.parametrize("relay", [{"2024-07-09": WARNED, "2020-07-01": EVENTS}], indirect=True)
def test_it_passes_the_early_warning_on_where_that_is_served(relay):
    relay.poll()
    assert relay.send("/node/metadata/scheduledevents").json() == WARNED


def test_it_gives_the_events_and_of_the_vm_only_its_name(relay):
    relay.poll()
    assert relay.send("/node/metadata/scheduledevents?api-version=2020-07-01").json() == EVENTS
    assert relay.send("/node/metadata/instance/compute").json() == {"name": "vm_10"}


def test_nothing_that_a_caller_sends_reaches_the_service(relay):
    relay.poll()
    before = list(relay.asked)
    assert relay.send("/node/metadata/identity/oauth2/token").status_code == 404
    assert relay.send("/another-node/metadata/scheduledevents").status_code == 404
    assert relay.send("/node/metadata/scheduledevents", "POST").status_code == 501
    assert relay.asked == before


def test_it_does_not_pass_an_old_answer_off_as_news(relay, monkeypatch):
    assert relay.send("/node/metadata/scheduledevents").status_code == 503
    relay.poll()
    monkeypatch.setattr(relay_program, "_STALE_SECONDS", -1)
    assert relay.send("/node/metadata/scheduledevents").status_code == 503
