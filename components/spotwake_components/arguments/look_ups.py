"""This module leaves out of a preview whatever would look up a resource that is not there yet."""

from typing import Any

import pulumi
from pulumi.runtime.rpc import UNKNOWN
from pulumi_azure_native import authorization

from spotwake_components.arguments.outputs import is_known
from spotwake_components.settings import Settings

# These settings mainly grant roles, so a preview can go on with these empty values instead.
_ONLY_ROLES: dict[str, object] = {"registry": None, "key_vault": None, "datasets": {}}


def as_far_as_possible(
    settings: Settings,
    platform: pulumi.Resource,
    opts: pulumi.ResourceOptions | None,
    is_deployed: bool,
) -> Settings | None:
    """Return the settings without those whose resources a preview cannot look up yet.

    Return None if the platform cannot be declared without them. An `up` gets all the settings.
    """
    waits = bool(opts and not is_deployed and _waits_for_a_new_resource(platform, opts))
    looked_up = {
        "existing_cluster": settings.existing_cluster,
        "network.subnet_id": settings.network and settings.network.subnet_id,
        "results.account": settings.results.account,
        "registry": settings.registry,
        "key_vault": settings.key_vault,
        "datasets": settings.datasets,
    }
    later = [key for key, value in looked_up.items() if value and (waits or UNKNOWN in str(value))]
    if waits and settings.resource_group:
        settings = settings.model_copy(update={"resource_group": UNKNOWN})
    if not later:
        return settings
    only_roles = set(later) <= _ONLY_ROLES.keys()
    left_out = "the roles there" if only_roles else "the platform's resources"
    pulumi.log.warn(
        f"{', '.join(later)} cannot be looked up until other resources are created. So this "
        f"preview leaves out {left_out}, and shows any that exist as deleted. `pulumi up` declares "
        "them.",
        platform,
    )
    return (
        settings.model_copy(update={key: _ONLY_ROLES[key] for key in later}) if only_roles else None
    )


def unknown() -> pulumi.Output[Any]:
    return pulumi.Output.from_input(pulumi.UNKNOWN)


def _waits_for_a_new_resource(platform: pulumi.Resource, opts: pulumi.ResourceOptions) -> bool:
    if not (pulumi.runtime.is_dry_run() and opts.depends_on):
        return False
    # Pulumi leaves an invoke's result unknown until all of its dependencies have been created.
    waiting = pulumi.InvokeOutputOptions(parent=platform, depends_on=opts.depends_on)
    return not is_known(authorization.get_client_config_output(opts=waiting))
