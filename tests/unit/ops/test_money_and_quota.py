"""Reports, prices and preflight, against local stand-ins for Azure's answers."""

import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

from spotwake import Connection, Request, Run, SpotwakeError
from spotwake.azure import prices
from spotwake.client import submission
from spotwake.client.report import report
from spotwake.model.run import Machine, Snapshot
from spotwake_ops.checks import preflight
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
    """Saved at minute 40, lost at 50, and trained again from 65 to 125."""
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
    def row(meter, price, product="Virtual Machines NVadsA10v5 Series", kind="Consumption"):
        names = {"meterName": meter, "productName": product, "type": kind}
        return {**names, "retailPrice": price, "unitOfMeasure": "1 Hour"}

    pages = [
        [row("NV18ads A10 v5", 1.9), row("NV18ads A10 v5", 9000, kind="Reservation")],
        [
            row("NV18ads A10 v5 Spot", 0.35),
            row("NV18ads A10 v5 Spot", 0.5, "Virtual Machines NVadsA10v5 Series Windows"),
            row("NV18ads A10 v5 Low Priority", 0.4),
        ],
    ]
    asked = []

    class PriceList(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(query := parse_qs(urlsplit(self.path).query))
            first = "page" not in query
            page = {"Items": pages[not first], "NextPageLink": f"{url}?page=2" if first else None}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(page).encode())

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


def problems(spot=True, zones=(), registered="Registered", **sku):
    capabilities = {"vCPUs": "18", "LowPriorityCapable": sku.pop("as_spot", "True")}
    usages = {"lowPriorityCores": (10, 50), "Standard NVADSA10v5 Family": (0, 0), "cores": (8, 100)}
    answers = {
        "providers": [{"namespace": "Microsoft.Compute", "registrationState": registered}],
        "skus": [
            {
                "resourceType": "virtualMachines",
                "name": SIZE,
                "family": "StandardNVADSA10v5Family",
                "locationInfo": [{"zones": ["1", "2"]}],
                "capabilities": [{"name": n, "value": v} for n, v in capabilities.items()],
                **sku,
            }
        ],
        "usages": [
            {"name": {"value": name}, "currentValue": used, "limit": limit}
            for name, (used, limit) in usages.items()
        ],
    }
    arm = SimpleNamespace(items=lambda path, *_, **__: answers[path.rpartition("/")[2]])
    pool = {"name": "gpu", "vm_size": SIZE, "nodes": 2, "spot": spot, "zones": zones}
    needs = {"providers": ["Microsoft.Compute"], "location": "here", "existing_cluster": None}
    found = preflight.check(arm, "", {**needs, "pools": [pool]})
    return [f"{f.subject}: {f.evidence}. {f.remedy}" for f in found if f.level == "problem"]


def test_spot_needs_only_spot_quota():
    assert problems() == []


@pytest.mark.parametrize(
    ("case", "said"),
    [
        ({"spot": False}, "StandardNVADSA10v5Family: the stack needs up to 36 vCPUs; 0 of 0"),
        ({"registered": "NotRegistered"}, "az provider register --namespace Microsoft.Compute"),
        ({"name": "Standard_Other"}, "not offered in here"),
        ({"zones": ["3"]}, "not offered in zone 3"),
        ({"as_spot": "False"}, "not allowed as Spot"),
        ({"restrictions": [{"type": "Location", "reasonCode": "NotForYou"}]}, "NotForYou"),
    ],
)
def test_preflight_names_what_the_subscription_lacks(case, said):
    (problem,) = problems(**case)
    assert said in problem
