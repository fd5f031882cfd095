"""This module declares private endpoints for Blob and Service Bus, with their DNS zones."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pulumi

from spotwake_components.home.resource_group import Home
from spotwake_components.network.virtual_network import Network

if TYPE_CHECKING:
    from pulumi_azure_native.privatedns import PrivateZone

_ZONES = {
    "blob": "privatelink.blob.core.windows.net",
    "namespace": "privatelink.servicebus.windows.net",
}


@dataclass(frozen=True, kw_only=True)
class PrivateEndpointsArgs:
    """These arguments name the network, the storage account and the Service Bus namespace."""

    network: Network
    account_id: pulumi.Input[str]
    bus_id: pulumi.Input[str]


class PrivateEndpoints(pulumi.ComponentResource):
    """`PrivateEndpoints` gives the storage account and Service Bus an endpoint each.

    Inside the network, their usual host names then resolve to those endpoints.
    """

    def __init__(
        self, name: str, args: PrivateEndpointsArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        # Imported here: the module is large, and most stacks have no network.
        from pulumi_azure_native import network

        super().__init__("spotwake:index:PrivateEndpoints", name, None, opts)
        home = args.network.home
        # A network can be linked to only one zone of a name, and companies keep those centrally.
        central = args.network.settings.dns_resource_group_id
        zones = {} if central else {each: self._zone(name, each, home) for each in _ZONES}
        # A link lingers after its deletion, and Azure refuses to delete its zone meanwhile. So the
        # endpoints, which are slow to delete, come after the zones and before the links.
        earlier: list[pulumi.Resource] = [*zones.values()]
        for service, target in (("blob", args.account_id), ("namespace", args.bus_id)):
            connection = network.PrivateLinkServiceConnectionArgs(
                name=service, private_link_service_id=target, group_ids=[service]
            )
            endpoint = network.PrivateEndpoint(
                home.named(f"{name}-{service}"),
                resource_group_name=home.resource_group,
                location=args.network.location,
                tags=home.tags,
                subnet=network.SubnetArgs(id=args.network.subnet_id),
                private_link_service_connections=[connection],
                opts=pulumi.ResourceOptions(
                    parent=self,
                    # One after another: a subnet takes one change at a time.
                    depends_on=earlier,
                    # Azure fills this in until a DNS zone takes its place.
                    ignore_changes=["customDnsConfigs"],
                    # Two endpoints for one host would overwrite each other's DNS record.
                    delete_before_replace=True,
                ),
            )
            earlier = [endpoint]
            theirs = f"{central}/providers/Microsoft.Network/privateDnsZones/{_ZONES[service]}"
            zone = theirs if central else zones[service].id
            network.PrivateDnsZoneGroup(
                f"{name}-{service}",
                resource_group_name=home.resource_group,
                private_endpoint_name=endpoint.name,
                private_dns_zone_group_name="default",
                private_dns_zone_configs=[
                    network.PrivateDnsZoneConfigArgs(name=service, private_dns_zone_id=zone)
                ],
                opts=pulumi.ResourceOptions(
                    parent=self,
                    # Azure refuses another zone in place, and an endpoint has only one group.
                    replace_on_changes=["privateDnsZoneConfigs[*].privateDnsZoneId"],
                    delete_before_replace=True,
                ),
            )
        for service, own_zone in zones.items():
            self._link(f"{name}-{service}", own_zone, args.network, earlier)
        self.register_outputs({})

    def _zone(self, name: str, service: str, home: Home) -> "PrivateZone":
        from pulumi_azure_native import privatedns

        return privatedns.PrivateZone(
            f"{name}-{service}",
            resource_group_name=home.resource_group,
            private_zone_name=_ZONES[service],
            location="global",
            tags=home.tags,
            # Deleting the resource group waits for a lingering link, but deleting the zone does
            # not.
            opts=pulumi.ResourceOptions(parent=self, deleted_with=home.created),
        )

    def _link(
        self, name: str, zone: "PrivateZone", network: Network, after: list[pulumi.Resource]
    ) -> None:
        from pulumi_azure_native import privatedns

        privatedns.VirtualNetworkLink(
            name,
            resource_group_name=network.home.resource_group,
            private_zone_name=zone.name,
            location="global",
            tags=network.home.tags,
            virtual_network=privatedns.SubResourceArgs(id=network.id),
            registration_enabled=False,
            # Without this fallback to public DNS, other accounts whose private endpoints are in
            # other networks would stop resolving.
            resolution_policy="NxDomainRedirect",
            opts=pulumi.ResourceOptions(
                parent=self, depends_on=after, replace_on_changes=["virtualNetwork"]
            ),
        )
