"""Checking requests against a platform, and queueing them."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from azure.core.credentials import TokenCredential

from spotwake.azure import prices, service_bus
from spotwake.azure.credentials import signed_in_as
from spotwake.azure.errors import explained
from spotwake.azure.timeouts import within
from spotwake.client import uploads
from spotwake.errors import SpotwakeError
from spotwake.model.connection import Connection
from spotwake.model.message import RunMessage
from spotwake.model.request import Request, check_run_id
from spotwake.model.run import Run, now
from spotwake.model.validation import suggestion
from spotwake.storage.runs import Store, UnknownRunError
from spotwake.storage.snapshots import in_parallel

_SEND_SECONDS = 60
_BATCH = 50


@dataclass(frozen=True)
class Plan:
    """What submitting would send. Making one sends nothing."""

    requests: list[Request]
    files: uploads.LocalFiles
    prices: dict[str, float]


def plan(connection: Connection, requests: Sequence[Request]) -> Plan:
    first = requests[0]
    shared = [each.model_dump(exclude={"name", "env", "command"}) for each in requests]
    if any(fields != shared[0] for fields in shared):
        raise SpotwakeError("The runs of a sweep may differ only in name, env and command.")
    name = choose_queue(connection, first.queue)
    for secret in (each for each in first.secrets if each not in connection.secrets):
        hint = suggestion(secret, connection.secrets)
        raise SpotwakeError(f"secrets: the stack has no secret {secret}; {hint}")
    return Plan(
        [request.model_copy(update={"queue": name}) for request in requests],
        uploads.files_for(first),
        _prices(connection, name) if first.max_cost else {},
    )


def choose_queue(connection: Connection, name: str | None) -> str:
    queues = list(connection.queues)
    if name is None and len(queues) > 1:
        raise SpotwakeError(f"queue: this platform has several; name one of {', '.join(queues)}.")
    if name is not None and name not in queues:
        raise SpotwakeError(f"queue: there is no queue {name!r}; {suggestion(name, queues)}")
    return name or queues[0]


def submit(
    connection: Connection,
    credential: TokenCredential,
    store: Store,
    plan: Plan,
    run_id: str | None,
) -> list[Run]:
    count = len(plan.requests)
    base = f"{now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}" if run_id is None else run_id
    ids = [base] if count == 1 else [f"{base}-{n + 1:0{len(str(count))}}" for n in range(count)]
    check_run_id(base)
    check_run_id(ids[-1])
    with explained("store the request"):
        owner = signed_in_as(credential)
        stored = uploads.upload(store, plan.requests[0], plan.files)
        wanted = [
            Run(id=each, request=request.model_copy(update=stored), owner=owner, prices=plan.prices)
            for each, request in zip(ids, plan.requests, strict=True)
        ]
        accepted = in_parallel(store.accept, wanted)
    for run in (a for a, w in zip(accepted, wanted, strict=True) if a.request != w.request):
        raise SpotwakeError(f"The id {run.id} belongs to a different request. Choose another id.")

    def is_new(run: Run) -> bool:
        try:
            return not store.read(run.id)
        except UnknownRunError:
            return True

    runs = []
    with explained(f"queue the run (to try again, submit with --id {base})"):
        for batch in (accepted[at : at + _BATCH] for at in range(0, count, _BATCH)):
            new = [
                run for run, lacks in zip(batch, in_parallel(is_new, batch), strict=True) if lacks
            ]
            send(connection, credential, new)
            runs += in_parallel(store.open, batch)
    return runs


def send(connection: Connection, credential: TokenCredential, runs: Sequence[Run]) -> None:
    """A message for each run, for the round that it is in. They share one queue."""

    def send_all(name: str) -> None:
        with service_bus.open_bus(connection.service_bus, credential) as bus:
            service_bus.send(bus, name, [RunMessage(run=run.id, round=run.round) for run in runs])

    if runs and (request := runs[0].request):
        within(_SEND_SECONDS, lambda: send_all(choose_queue(connection, request.queue)))


def _prices(connection: Connection, name: str) -> dict[str, float]:
    found = {}
    for pool in connection.queues[name].pools:
        offer = connection.pools[pool]
        if (hourly := prices.hourly(connection, pool, offer.vm_size, spot=offer.spot)) is None:
            raise SpotwakeError(
                f"max_cost: the price of the pool {pool} is unknown. Use max_runtime, or have the "
                "pool's pricePerHour set in the stack."
            )
        found[pool] = hourly
    return found
