"""This module says in a few lines what a platform holds and costs."""

from spotwake_components.pools import sizing
from spotwake_components.preview import list_prices
from spotwake_components.settings import PoolSettings, Settings


def summary(settings: Settings) -> str:
    nodes = {name: sizing.most_nodes(pool) for name, pool in settings.pools.items()}
    gpus = sum(nodes[name] * pool.size.gpus for name, pool in settings.pools.items())
    shared = " on a shared cluster" if settings.existing_cluster else ""
    fate = "kept" if settings.retain_results or settings.results.account else "DELETED"
    return "\n".join(
        [
            f"{settings.namespace} trains on at most {gpus} GPU{'s' * (gpus > 1)}{shared}.",
            *(
                f"  Pool {name}: 0 to {nodes[name]} x {pool.vm_size} "
                f"({_gpus(pool)}), {'Spot' if pool.is_spot else 'on demand'}{_spares(pool)}"
                f"{_growth(pool)}"
                for name, pool in settings.pools.items()
            ),
            f"  Queues: {', '.join(settings.queues)}",
            f"  Idle: {_idle(settings)}",
            f"  Peak: {_peak(settings)}",
            "  These are rough US list prices, without stored runs and logs.",
            f"  Stored runs are {fate} on destroy.",
        ]
    )


def _gpus(pool: PoolSettings) -> str:
    return f"{pool.size.gpus} {pool.size.gpu}" if pool.size.gpus else "no GPU"


def _spares(pool: PoolSettings) -> str:
    count = pool.spare_nodes * len(pool.by_zone(""))
    dollars = list_prices.spare_disks_per_month(pool)
    return f", and {count} spare, parked at ${dollars:,} a month" if count else ""


def _growth(pool: PoolSettings) -> str:
    extra = sizing.extra_nodes(pool)
    return f"; up to {sizing.most_nodes(pool) + extra} with surge and spare nodes" if extra else ""


def _idle(settings: Settings) -> str:
    parked = list_prices.disks_per_month(
        (name, pool) for name, pool in settings.pools.items() if pool.parks_nodes
    )
    disks = f", and up to ${parked:,} more for parked nodes' disks" if parked else ""
    return f"about ${list_prices.idle_per_month(settings):,} a month{disks}"


def _peak(settings: Settings) -> str:
    pools = settings.pools
    prices = {name: list_prices.node_per_hour(pool) for name, pool in pools.items()}
    monthly = list_prices.idle_per_month(settings) + list_prices.disks_per_month(pools.items())
    hourly = monthly / list_prices.HOURS_A_MONTH
    hourly += sum(sizing.most_nodes(pools[name]) * (price or 0) for name, price in prices.items())
    text = f"about ${hourly:,.2f} an hour in all"
    if any(pool.is_spot and pool.price_per_hour is None for pool in pools.values()):
        text += ", if Spot rose to its cap"
    if extra := sum(
        sizing.extra_nodes(pools[name]) * (price or 0) for name, price in prices.items()
    ):
        text += f"; ${hourly + extra:,.2f} for the minutes in which surge and spare nodes run too"
    if unpriced := [name for name, price in prices.items() if price is None]:
        text += f"; {', '.join(unpriced)} comes on top, for lack of a pricePerHour"
    return text
