"""This module names the settings that can be deployed, but are probably not what was meant."""

from collections.abc import Iterator
from ipaddress import IPv4Network

from pulumi.runtime.rpc import UNKNOWN

from spotwake.validation import suggestion
from spotwake_components.settings import Settings
from spotwake_components.settings.regions import REGIONS

_FOR_DOCUMENTATION = ("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24")


def doubts(settings: Settings) -> Iterator[str]:
    if settings.location not in (*REGIONS, UNKNOWN):
        hint = suggestion(settings.location, REGIONS)
        hint = hint if hint.endswith("?") else "`az account list-locations` lists them."
        yield f"location: spotwake knows no region {settings.location}; {hint}"
    used = {pool for queue in settings.queues.values() for order in queue.orders for pool in order}
    for name, pool in settings.pools.items():
        if name not in used:
            yield f"pools.{name}: no queue lists this pool, so no run will get its nodes."
        if "4" in pool.zones + pool.spread_zones:
            yield f"pools.{name}: nearly all regions have only the zones 1, 2 and 3."
    for cidr in settings.cluster.authorized_ip_ranges or []:
        if cidr != UNKNOWN and any(
            map(IPv4Network(cidr).subnet_of, map(IPv4Network, _FOR_DOCUMENTATION))
        ):
            yield (
                f"cluster.authorizedIpRanges: {cidr} is only an example, and admits nobody. Put in "
                "the addresses from which `pulumi up` and operators connect."
            )
    yield from _images_without_a_role(settings)


def _images_without_a_role(settings: Settings) -> Iterator[str]:
    if settings.is_unknown("registry"):
        return
    images = {f"queues.{name}.image": queue.image for name, queue in settings.queues.items()}
    images |= {
        f"images.{key}": each for key, each in settings.images.model_dump(by_alias=True).items()
    }
    for key, image in images.items():
        host = image.partition("/")[0].lower()
        # A login server can add a hyphen and a hash to the registry's name.
        registry = host.partition(".")[0].partition("-")[0]
        granted = settings.registry and settings.registry.name.lower() == registry
        if host.endswith(".azurecr.io") and not granted:
            yield (
                f"{key}: nodes cannot pull from {host} unless they already have a role on it. Set "
                f"`registry: {{name: {registry}, resourceGroup: GROUP}}`."
            )
