"""This module declares private endpoints for Blob and Service Bus, with their DNS zones."""

from dataclasses import dataclass

import pulumi

from spotwake_components.network.virtual_network import Network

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
        home, earlier = args.network.home, list[pulumi.Resource]()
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
            zone = self._zone(f"{name}-{service}", _ZONES[service], args.network)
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
        self.register_outputs({})

    def _zone(self, name: str, domain: str, network: Network) -> pulumi.Input[str]:
        from pulumi_azure_native import privatedns

        # A network can be linked to only one zone of a name, and companies keep those centrally.
        if group := network.settings.dns_resource_group_id:
            return f"{group}/providers/Microsoft.Network/privateDnsZones/{domain}"
        zone = privatedns.PrivateZone(
            name,
            resource_group_name=network.home.resource_group,
            private_zone_name=domain,
            location="global",
            tags=network.home.tags,
            opts=pulumi.ResourceOptions(parent=self),
        )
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
            opts=pulumi.ResourceOptions(parent=self, replace_on_changes=["virtualNetwork"]),
        )
        return zone.id
