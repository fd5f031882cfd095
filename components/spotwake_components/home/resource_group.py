"""This module creates or finds the stack's resource group, and records who first deployed it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self, cast

import jwt
import pulumi
from pulumi.runtime.rpc import UNKNOWN
from pulumi_azure_native import authorization, resources

from spotwake_components.settings import Settings
from spotwake_components.settings.errors import looking_up
from spotwake_components.state.previous import previous_outputs

FIRST_DEPLOYER_TAG = "spotwakeFirstDeployer"
"""Only the group that a stack creates for its cluster and queues has this tag."""


@dataclass(frozen=True, kw_only=True)
class HomeArgs:
    """`HomeArgs` gives the region and the tags of everything in the stack."""

    location: str
    tags: Mapping[str, str] = field(default_factory=dict)
    resource_group: str | None = None
    """This names an existing resource group, which the stack neither changes nor deletes."""
    name_prefix: str | None = None
    stack_characters: int = 0
    """Azure resources' names include up to this much of the stack's name.

    Resources of earlier releases then need `Home.alias_former_name` as a transformation.
    """

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(
            location=settings.location,
            tags=settings.all_tags,
            resource_group=settings.resource_group,
            name_prefix=settings.name_prefix,
        )


class Home(pulumi.ComponentResource):
    """`Home` gives the other components their resource group, region, tags and name prefix."""

    def __init__(
        self, name: str, args: HomeArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("spotwake:index:Home", name, None, opts)
        self.location = args.location
        self.tags = dict(args.tags)
        self.existing_group = args.resource_group
        self.is_existing = args.resource_group is not None
        """If the resource group already existed, the deployer may have no rights outside it."""
        self.place = "-".join(filter(None, [args.location, args.resource_group]))
        """This joins the region and any existing group's name. Changing either replaces all."""
        previous = previous_outputs(self)
        # The label is the stack's name as of the first `up`, so renaming the stack replaces
        # nothing. It is stored uncut, so that undoing a setting that cut it restores the names.
        label = previous.get("label", _label_for(pulumi.get_stack()))
        self._prefix, self._label = args.name_prefix, label[: args.stack_characters].rstrip("-")
        self.first_resource_group: str | None = previous.get("firstResourceGroup") or previous.get(
            "resourceGroup"
        )
        """The stack was first deployed into this group. A refused `up` does not change that."""
        self.own_groups: list[str] = previous.get("ownGroups", [])
        """The stack created these groups, named in lowercase, and deletes each once unused."""
        self._former_names: dict[str, str] = {}
        self.former_group_name = self.former_name(name)
        """Earlier releases began the name of the stack's own resource group with this."""
        remembered: dict[str, Any] = {
            "label": label,
            "ownGroups": self.own_groups,
            "firstResourceGroup": self.first_resource_group,
        }
        self.created: pulumi.Resource | None = None
        """This is the resource group if the stack owns it, for its contents' `deleted_with`."""
        if args.resource_group:
            self.refuse_an_own_group("resourceGroup", args.resource_group)
            self.id = self._look_up(args.resource_group)
            self.resource_group = pulumi.Output.from_input(args.resource_group)
            remembered["firstDeployer"] = previous.get("firstDeployer") or self._deployer()
            first_deployer = pulumi.Output.from_input(remembered["firstDeployer"].split(":"))
        else:
            self.created = group = self._create(name)
            self.id, self.resource_group = group.id, group.name
            first_deployer = group.tags.apply(_first_deployer)
            remembered["ownGroups"] = group.name.apply(
                lambda created: sorted({*self.own_groups, created.lower()})
            )
        self.first_deployer_type = first_deployer[0]
        self.first_deployer_id = first_deployer[1]
        self.register_outputs({"resourceGroup": self.resource_group, **remembered})

    def refuse_an_own_group(self, setting: str, group: str) -> None:
        """Stop if `setting` names a resource group that this stack created, and so deletes."""
        if group.lower() in self.own_groups:
            raise pulumi.RunError(
                f"spotwake:{setting}: the stack created the resource group {group}, and would "
                "delete it with all that is in it. Use a group that you have created yourself."
            )

    def named(self, name: str) -> str:
        """Return the name for an Azure resource. Pulumi adds a random suffix to it."""
        named = "-".join(filter(None, [self._prefix, self._label, name]))
        self.note_a_rename(named, self.former_name(name))
        return named

    def former_name(self, name: str) -> str:
        """Return the name that `named` returned in earlier releases, without the stack's name."""
        return f"{self._prefix}-{name}" if self._prefix else name

    def note_a_rename(self, name: str, former: str) -> None:
        if name != former:
            self._former_names[name] = former

    def before_the_rename(self, name: str) -> str:
        """Return the name that earlier releases used for `name`, which is a result of `named`.

        Return `name` itself if it has not changed.
        """
        return self._former_names.get(name, name)

    def alias_former_name(
        self, resource: pulumi.ResourceTransformationArgs
    ) -> pulumi.ResourceTransformationResult | None:
        """Alias an Azure resource to the Pulumi name that it had in earlier releases.

        The provider keeps the Azure name that it generated first, so nothing is replaced.
        """
        renamed = [name for name in self._former_names if name in resource.name]
        if not renamed or not resource.type_.startswith("azure-native:"):
            return None
        name = max(renamed, key=len)
        alias = pulumi.Alias(name=resource.name.replace(name, self._former_names[name], 1))
        options = resource.opts.merge(pulumi.ResourceOptions(aliases=[alias]))
        return pulumi.ResourceTransformationResult(resource.props, options)

    def _create(self, name: str) -> resources.ResourceGroup:
        return resources.ResourceGroup(
            self.named(name),
            location=self.location,
            tags={**self.tags, FIRST_DEPLOYER_TAG: self._deployer()},
            # The tag is written once, so that it stays when CI or a colleague runs the next `up`.
            opts=pulumi.ResourceOptions(
                parent=self,
                ignore_changes=[f"tags.{FIRST_DEPLOYER_TAG}"],
                transformations=[self.alias_former_name],
            ),
        )

    def _look_up(self, group: str) -> pulumi.Output[str]:
        if group == UNKNOWN:
            return pulumi.Output.from_input(cast(str, pulumi.UNKNOWN))
        with looking_up("resourceGroup", f"the resource group {group}"):
            found = resources.get_resource_group(group, pulumi.InvokeOptions(parent=self))
        return pulumi.Output.from_input(found.id)

    def _deployer(self) -> str:
        options = pulumi.InvokeOptions(parent=self)
        token = authorization.get_client_token(opts=options).token
        claims = jwt.decode(token, options={"verify_signature": False})
        # Only a token issued on behalf of a person has scopes.
        kind = "User" if "scp" in claims else "ServicePrincipal"
        return f"{kind}:{authorization.get_client_config(opts=options).object_id}"


def _label_for(stack: str) -> str:
    """Return the stack's name as Azure's names can hold it. Some must begin with a letter."""
    label = re.sub(r"[^a-z0-9]+", "-", stack.lower()).strip("-")
    return f"s{label}" if label[:1].isdigit() else label


def _first_deployer(tags: Mapping[str, str] | None) -> list[str]:
    if not tags or ":" not in tags.get(FIRST_DEPLOYER_TAG, ""):
        raise pulumi.RunError(
            f"The resource group has lost its tag {FIRST_DEPLOYER_TAG}. Put it back, as User:ID or "
            "ServicePrincipal:ID with an Entra object id, and run `pulumi refresh`."
        )
    return tags[FIRST_DEPLOYER_TAG].split(":")
