"""This module checks requests against a platform, and queues them."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from azure.core.credentials import TokenCredential

from spotwake.azure import prices, service_bus
from spotwake.azure.credentials import signed_in_as
from spotwake.azure.errors import explained
from spotwake.azure.timeouts import call_with_timeout
from spotwake.client import sweeps
from spotwake.client.checks import command_checks, launch_checks, nccl_checks, variable_checks
from spotwake.client.submitting import accepting, limits, placement, shapes
from spotwake.client.submitting.queue_access import require_the_right_to_send
from spotwake.client.submitting.uploads import LocalFiles, Progress, files_for
from spotwake.errors import SpotwakeError
from spotwake.model.connection import Connection, Offer
from spotwake.model.fields.run_ids import check_run_id
from spotwake.model.lanes import tickets
from spotwake.model.lanes.message import RunMessage
from spotwake.model.request import Request
from spotwake.model.run import Run, now
from spotwake.parallel import many_at_once
from spotwake.storage import controller_call
from spotwake.storage.records.runs import Runs
from spotwake.validation import suggestion

_SEND_SECONDS = 60
_BATCH = 50
_MAY_DIFFER = {"name", "env", "command", "gpus", "image"}


@dataclass(frozen=True)
class Plan:
    """A Plan holds what submitting would send. Making a plan sends nothing."""

    requests: list[Request]
    files: LocalFiles
    prices: dict[str, float]
    sizes: list[list[str]]
    """This lists each request's sizes. A request that uses its queue's own lanes has none."""


def plan(connection: Connection, requests: Sequence[Request]) -> Plan:
    requests = [limits.bounded(request, connection.limits) for request in requests]
    first = requests[0]
    shared = [each.model_dump(exclude=_MAY_DIFFER) for each in requests]
    if any(fields != shared[0] for fields in shared):
        raise SpotwakeError(
            "The runs of a sweep may differ only in name, env, command, gpus and image."
        )
    name = choose_queue(connection, first.queue)
    for secret in first.secrets:
        if secret not in connection.secrets:
            hint = suggestion(secret, connection.secrets)
            raise SpotwakeError(f"secrets: the stack has no secret {secret}; {hint}")
    queue, pools = connection.queues[name], dict[str, None]()
    alike = defaultdict[str, list[Request]](list)
    for request in requests:
        alike[repr((request.gpus, request.image))].append(request)
    sizes = {key: shapes.sizes_for(connection, some[0], name) for key, some in alike.items()}
    for key, some in alike.items():
        offers: list[Offer] = [queue.sizes[size] for size in sizes[key]]
        for offer in offers or [queue]:
            placement.check_the_deadline(offer, first, name)
            placement.check_the_nodes(offer, first, name)
            limits.check_the_gpus(first, offer, connection.limits)
            launch_checks.check(some, max(1, offer.gpus))
            used = [*offer.pools, *(offer.pools_in("on-demand") if first.deadline else [])]
            nccl_checks.check(connection, some, name, used)
            pools |= dict.fromkeys(used)
    variable_checks.check(requests)
    for request in requests:
        command_checks.check(request.command)
    return Plan(
        [request.model_copy(update={"queue": name}) for request in requests],
        files_for(first),
        prices_of(connection, pools) if first.max_cost else {},
        [sizes[repr((request.gpus, request.image))] for request in requests],
    )


def choose_queue(connection: Connection, name: str | None) -> str:
    queues, name = list(connection.queues), connection.default_queue if name is None else name
    if name is None and len(queues) > 1:
        raise SpotwakeError(
            f"queue: this platform has several, and no default; name one of {', '.join(queues)}."
        )
    if name is not None and name not in queues:
        raise SpotwakeError(f"queue: there is no queue {name!r}; {suggestion(name, queues)}")
    return name or queues[0]


def submit(
    connection: Connection,
    credential: TokenCredential,
    runs: Runs,
    plan: Plan,
    run_id: str | None,
    progress: Progress | None = None,
) -> list[Run]:
    count = len(plan.requests)
    base = f"{now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}" if run_id is None else run_id
    ids = [base] if count == 1 else sweeps.ids_of(base, count)
    check_run_id(base)
    check_run_id(ids[-1])
    require_the_right_to_send(connection, credential, str(plan.requests[0].queue))
    named = dict.fromkeys(request.image for request in plan.requests if request.image)
    pinned = {image: shapes.pinned(image, credential) for image in named}
    with explained("store the request"):
        if run_id and count == 1 and sweeps.exists(runs.blobs, run_id):
            raise SpotwakeError(f"The id {run_id} belongs to a sweep. Choose another for the run.")
        if run_id and count > 1:
            sweeps.require_the_same_size(runs, run_id, count)
        owner, sweep = signed_in_as(credential), base if count > 1 else None
        new = [
            Run(
                id=each,
                request=request,
                owner=owner,
                sweep=sweep,
                sweep_size=count if sweep else None,
                prices=plan.prices,
                sizes=sizes,
                image=pinned[request.image] if request.image else None,
            )
            for each, request, sizes in zip(ids, plan.requests, plan.sizes, strict=True)
        ]
        unqueued = accepting.accept(runs, new, plan.files, progress, connection)
    opened: dict[str, Run] = {}
    with explained(f"queue the run (to try again, submit with --id {base})"):
        # Held runs get their records last. Otherwise the controller would give them the slots of
        # runs that have no record yet.
        admitted = [run for run in unqueued if not tickets.is_held(run)]
        held = list(filter(tickets.is_held, unqueued))
        for batch in [*in_batches(admitted), *in_batches(held)]:
            messages = [RunMessage.of(run, 0) for run in batch if not tickets.is_held(run)]
            send(connection, credential, plan.requests[0].queue, messages)
            opened |= {run.id: run for run in many_at_once(runs.open, batch)}
            if any(map(tickets.is_held, batch)):
                controller_call.call(runs.blobs)
        return many_at_once(lambda each: opened.get(each) or runs.read(each), ids)


def in_batches(runs: Sequence[Run]) -> list[Sequence[Run]]:
    """Split the runs into batches whose messages can be sent within `_SEND_SECONDS`."""
    return [runs[start : start + _BATCH] for start in range(0, len(runs), _BATCH)]


def send(
    connection: Connection,
    credential: TokenCredential,
    queue: str | None,
    messages: Sequence[RunMessage],
) -> None:
    def send_all() -> None:
        with service_bus.open_bus(connection.service_bus, credential) as bus:
            service_bus.send(bus, choose_queue(connection, queue), messages)

    if messages:
        call_with_timeout(_SEND_SECONDS, send_all)


def prices_of(
    connection: Connection, pools: Iterable[str], earlier: Mapping[str, float] = {}
) -> dict[str, float]:
    """Return the pools' hourly prices now, or else the `earlier` ones."""
    found = {}
    for pool in pools:
        offer = connection.pools[pool]
        hourly = prices.hourly(connection, pool, offer.vm_size, spot=offer.spot)
        if (hourly := earlier.get(pool) if hourly is None else hourly) is None:
            if connection.limits.max_cost:
                raise SpotwakeError(
                    f"The stack limits each run's cost, and the price of the pool {pool} is "
                    "unknown. Have the pool's pricePerHour set in the stack."
                )
            raise SpotwakeError(
                f"max_cost: the price of the pool {pool} is unknown. Use max_runtime, or have the "
                "pool's pricePerHour set in the stack."
            )
        found[pool] = hourly
    return found
