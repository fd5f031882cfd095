"""These tests cover reports, and prices from a local stand-in for Azure's price list."""

import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from spotwake import Connection, Request, Run, SpotwakeError
from spotwake.azure import prices
from spotwake.client.results.report import report
from spotwake.client.submitting import submission
from spotwake.model.run import Machine, Snapshot
from spotwake_ops.output import report_view
from support.memory_blobs import an_attempt

SIZE = "Standard_NV18ads_A10_v5"
START = datetime(2026, 1, 1, tzinfo=UTC)


def platform(prices_url=None, **pool):
    names = ("resource_manager", "id", "namespace", "plugin_namespace")
    return Connection(
        service_bus={"host": "localhost"},
        service_bus_id="bus",
        queues={"training": {"pools": ["gpu"], "gpus": 1}},
        pools={"gpu": {"vm_size": SIZE, "spot": True, "gpus": 1, **pool}},
        secrets=["HF_TOKEN"],
        container_url="https://localhost/runs",
        cluster={**dict.fromkeys(names, ""), "location": "italynorth"},
        prices_url=prices_url,
    )


def at(minutes):
    return START + timedelta(minutes=minutes)


def interrupted_run():
    """The run saved at minute 40, was lost at 50, and trained again from 65 to 125."""
    saved = Snapshot(prefix="", manifest_sha256="", size=0, taken=at(40))
    machine = Machine(pool="gpu", vm_size=SIZE, spot=True, share=1)
    lost = an_attempt(number=1, machine=machine, outcome="lost", started=at(5), ended=at(50))
    lost.activities, lost.heartbeat, lost.stalled_seconds = {"training": at(10)}, at(50), 60
    last = an_attempt(number=2, machine=machine, outcome="succeeded", started=at(60))
    last.activities, last.restored = {"training": at(65), "saving": at(125)}, saved
    last.ended = last.heartbeat = at(127)
    times = {"submitted": START, "changed": at(127)}
    return Run(id="run", request=None, state="succeeded", attempts=[lost, last], **times)


@pytest.mark.parametrize(
    ("change", "useful"),
    [({"ignored_the_checkpoint": True}, 60), ({"first_step": 5, "last_step": 5}, 29)],
    ids=["it began again", "it made no step"],
)
def test_neither_lost_work_nor_an_attempt_without_a_step_is_useful(change, useful):
    run = interrupted_run()
    run.attempts[1] = run.attempts[1].model_copy(update=change)
    assert report([run], platform()).seconds["useful"] == useful * 60


def test_wall_time_is_split_and_the_saving_is_net_of_the_waste():
    found = report([interrupted_run()], platform(price_per_hour=0.6, on_demand_per_hour=3))
    minutes = {kind: seconds / 60 for kind, seconds in found.seconds.items()}
    assert minutes == {"waiting": 15, "starting": 10, "useful": 89, "redone": 10, "saving": 3}
    assert found.wall_seconds == 127 * 60
    assert found.cost == pytest.approx(112 / 60 * 0.6)
    assert found.saved == pytest.approx(94 / 60 * 3 - found.cost)


def test_an_unknown_price_is_shown_as_unknown_and_refuses_max_cost():
    found = report([interrupted_run()], platform())
    assert (found.cost, found.saved) == (None, None)
    assert report_view.as_text(found).count("unknown") == 3
    with pytest.raises(SpotwakeError, match="the price of the pool gpu is unknown"):
        submission.plan(platform(), [Request(command="x", max_cost=5)])


@pytest.mark.parametrize(
    ("fields", "said"),
    [({"queue": "trainin"}, "mean training"), ({"secrets": ["HF_TOKN"]}, "mean HF_TOKEN")],
)
def test_an_unknown_queue_or_secret_is_refused_with_the_near_match(fields, said):
    with pytest.raises(SpotwakeError, match=said):
        submission.plan(platform(), [Request(command="x", **fields)])


def test_retail_prices_are_read_across_pages_and_then_from_the_cache(tmp_path, monkeypatch):
    def row(
        meter, price, product="Virtual Machines NVadsA10v5 Series", kind="Consumption", **dates
    ):
        names = {"meterName": meter, "productName": product, "type": kind, **dates}
        return {**names, "retailPrice": price, "unitOfMeasure": "1 Hour"}

    pages = [
        [row("NV18ads A10 v5", 1.9), row("NV18ads A10 v5", 9000, kind="Reservation")],
        [
            row("NV18ads A10 v5 Spot", 0.35),
            row("NV18ads A10 v5 Spot", 0.5, "Virtual Machines NVadsA10v5 Series Windows"),
            row("NV18ads A10 v5 Spot", 0.6, "NVadsA10v5 Series Win"),
            row("NV18ads A10 v5", 2.7, "NVadsA10v5 Series CloudServices"),
            row("NV18ads A10 v5 Spot", 0.7, effectiveStartDate="2999-01-01T00:00:00Z"),
            row("NV18ads A10 v5 Spot", 0.8, effectiveEndDate="2020-01-31T23:59:00Z"),
            row("NV18ads A10 v5 Low Priority", 0.4),
        ],
    ]
    asked = []

    class PriceList(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(query := parse_qs(urlsplit(self.path).query))
            if len(asked) == 1:
                self.send_response(429)
                self.send_header("x-ms-ratelimit-retailPrices-retry-after", "0")
                return self.end_headers()
            first = "page" not in query
            page = {"Items": pages[not first], "NextPageLink": f"{url}?page=2" if first else None}
            self.send_response(200)
            self.end_headers()
            return self.wfile.write(json.dumps(page).encode())

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), PriceList) as server:
        url = f"http://127.0.0.1:{server.server_port}/prices"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            assert prices.hourly(platform(url), "gpu", SIZE, spot=True) == 0.35
        finally:
            server.shutdown()
    assert f"armSkuName eq '{SIZE}'" in asked[0]["$filter"][0]
    prices._retail.cache_clear()
    assert prices.hourly(platform(url), "gpu", SIZE, spot=False) == 1.9
    assert prices.hourly(platform(url), "gpu", "Standard_NC4as_T4_v3", spot=True) is None
    prices._retail.cache_clear()
    monkeypatch.setattr(prices, "_FRESH_SECONDS", -1)
    assert prices.hourly(platform(url), "gpu", SIZE, spot=True) == 0.35, "an old price, if no other"
