"""The stack's resource group, and who first deployed it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import jwt
import pulumi
from pulumi_azure_native import authorization, resources

_FIRST_DEPLOYER = "spotwakeFirstDeployer"


@dataclass(frozen=True, kw_only=True)
class HomeArgs:
    """The region and the tags of everything in the stack."""

    location: str
    tags: Mapping[str, str] = field(default_factory=dict)


class Home(pulumi.ComponentResource):
    """Gives the other components their resource group, region and tags."""

    def __init__(
        self, name: str, args: HomeArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("spotwake:index:Home", name, None, opts)
        group = resources.ResourceGroup(
            name,
            location=args.location,
            tags={**args.tags, _FIRST_DEPLOYER: self._deployer()},
            # Written once, so that it stays when CI or a colleague runs the next `up`.
            opts=pulumi.ResourceOptions(parent=self, ignore_changes=[f"tags.{_FIRST_DEPLOYER}"]),
        )
        self.id = group.id
        self.resource_group = group.name
        self.location = args.location
        self.tags = dict(args.tags)
        first_deployer = group.tags.apply(_first_deployer)
        self.first_deployer_type = first_deployer[0]
        self.first_deployer_id = first_deployer[1]
        self.register_outputs({"resourceGroup": self.resource_group})

    def _deployer(self) -> str:
        options = pulumi.InvokeOptions(parent=self)
        token = authorization.get_client_token(opts=options).token
        claims = jwt.decode(token, options={"verify_signature": False})
        # Only a token issued on behalf of a person has scopes.
        kind = "User" if "scp" in claims else "ServicePrincipal"
        return f"{kind}:{authorization.get_client_config(opts=options).object_id}"


def _first_deployer(tags: Mapping[str, str] | None) -> list[str]:
    if not tags or ":" not in tags.get(_FIRST_DEPLOYER, ""):
        raise pulumi.RunError(
            f"The resource group has lost its tag {_FIRST_DEPLOYER}. Put it back, as User:ID or "
            "ServicePrincipal:ID with an Entra object id, and run `pulumi refresh`."
        )
    return tags[_FIRST_DEPLOYER].split(":")
