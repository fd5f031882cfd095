"""This module drops the aliases that the SDKs give a resource for its type's other API versions.

A small stack gets hundreds, and Pulumi's Python SDK works out each one's URN through a chain of
Outputs. No release has declared a resource under another version, so none is ever used. A resource
that moves to another version of a Kubernetes API will need its alias let through here.
"""

from copy import copy

import pulumi


def drop_version_aliases(
    resource: pulumi.ResourceTransformationArgs,
) -> pulumi.ResourceTransformationResult:
    """Keep only the aliases that name no API version. This is a Pulumi transformation."""
    options = copy(resource.opts)
    options.aliases = [each for each in options.aliases or [] if not _names_a_version(each)]
    return pulumi.ResourceTransformationResult(resource.props, options)


def _names_a_version(alias: object) -> bool:
    return isinstance(alias, pulumi.Alias) and isinstance(alias.type_, str) and "/v" in alias.type_
