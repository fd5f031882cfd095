"""This module tells whether the calling Pulumi program owns the platform's resource group."""

from typing import cast

import pulumi
from pulumi.runtime.rpc import UNKNOWN
from pulumi.runtime.sync_await import _sync_await

from spotwake_components.state.previous import previous_outputs


def is_the_programs(group: str | None, opts: pulumi.ResourceOptions) -> bool:
    """Return whether the platform depends on a `ResourceGroup` that may have this name.

    The program's `destroy` deletes such a group, with any stored runs in it.
    """
    if not group:
        return False
    resolved = _sync_await(pulumi.Output.from_input(opts.depends_on).future())
    needs = cast(list[pulumi.Resource], resolved or [])
    return any(
        group == UNKNOWN or previous_outputs(each).get("name", group).lower() == group.lower()
        for each in needs
        if ":ResourceGroup::" in str(_sync_await(each.urn.future()))
    )
