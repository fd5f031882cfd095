"""This module alone knows what differs between Azure, LocalStack and the sandbox."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

import pulumi

from spotwake.model.connection import ServiceBusAddress
from spotwake.model.timers import Timers
from spotwake.validation import mistake
from spotwake_components.settings import Settings

_NO_ID = "00000000-0000-0000-0000-000000000000"
_REAL_DOMAINS = (
    "azure.com",
    "azure.net",
    "windows.net",
    "usgovcloudapi.net",
    "chinacloudapi.cn",
    "microsoftonline.com",
)
_SANDBOX_VARIABLES = ("SPOTWAKE_SANDBOX_URL", "SPOTWAKE_SANDBOX_METADATA_URL")
_SANDBOX_TIMERS = "SPOTWAKE_SANDBOX_TIMERS"


@dataclass(frozen=True, kw_only=True)
class Target:
    """A target is where a stack is deployed. The defaults describe Azure's public cloud."""

    resource_manager: str = "https://management.azure.com"
    metadata_url: str | None = "http://169.254.169.254"
    """A pod asks for Scheduled Events here. Kubernetes fills in $(SPOTWAKE_NODE)."""
    prices_url: str | None = "https://prices.azure.com/api/retail/prices"
    allow_cpu: bool = False
    real_gpus: bool = True
    websockets: bool = False
    role_seconds: float = 300
    """A new role takes this long to reach a cluster's API server."""
    has_subscription: bool = True
    """The target has budgets, quotas, features and permissions that can be asked for."""
    needs_kubelogin: bool = True
    timers: Timers = field(default_factory=Timers)
    """The workers and the controller use these timers. Only a sandbox stack can change them."""

    @property
    def metadata_address(self) -> str:
        """Return the metadata service's address, which hands out tokens of the node's identity."""
        return urlsplit(self.metadata_url or Target.metadata_url or "").hostname or ""

    def service_bus(self, endpoint: str) -> ServiceBusAddress:
        """Return how clients reach a namespace that reports this `serviceBusEndpoint`."""
        url = urlsplit(endpoint)
        host = url.hostname or ""
        if url.port in (None, 443):
            return ServiceBusAddress(host=host, websockets=self.websockets)
        # The SDK drops a port from the host, and honours it only in a custom endpoint.
        return ServiceBusAddress(
            host=host, custom_endpoint=f"sb://{host}:{url.port}", websockets=self.websockets
        )

    def scaler_metadata(self, endpoint: str) -> dict[str, str]:
        """Return how KEDA reaches a namespace's HTTPS API, on the resource manager's port."""
        namespace, _, suffix = (urlsplit(endpoint).hostname or "").partition(".")
        if self.resource_manager == Target.resource_manager:
            return {"namespace": namespace}
        port = urlsplit(self.resource_manager).port
        return {
            "namespace": namespace,
            "cloud": "Private",
            "endpointSuffix": suffix if port in (None, 443) else f"{suffix}:{port}",
        }


@dataclass(frozen=True, kw_only=True)
class _Sandbox(Target):
    """This target is the offline sandbox, whose endpoints are on loopback."""

    def service_bus(self, endpoint: str) -> ServiceBusAddress:
        # Not every system resolves names under .localhost.
        address = super().service_bus(endpoint)
        return address.model_copy(
            update={"custom_endpoint": f"sb://localhost:{urlsplit(endpoint).port}"}
        )


def target_for(settings: Settings, provider: Mapping[str, str] | None = None) -> Target:
    """Return the stack's target.

    Outside a Pulumi program, `provider` gives its azure-native settings.
    """
    target = Target()
    if settings.target == "localstack":
        host = (provider or pulumi.Config("azure-native")).get("metadataHost")
        target = Target(
            resource_manager=f"https://{host}",
            # LocalStack documents no Scheduled Events, and the address might reach a real VM's.
            metadata_url=None,
            prices_url=None,
            allow_cpu=True,
            real_gpus=False,
            websockets=True,
            role_seconds=0,
            has_subscription=False,
        )
    elif settings.target == "sandbox":
        resource_manager, metadata = (os.environ[name] for name in _SANDBOX_VARIABLES)
        target = _Sandbox(
            resource_manager=resource_manager,
            metadata_url=f"{metadata}/$(SPOTWAKE_NODE)",
            prices_url=None,
            allow_cpu=True,
            real_gpus=False,
            role_seconds=3,
            needs_kubelogin=False,
            timers=Timers.model_validate_json(os.environ.get(_SANDBOX_TIMERS, "{}")),
        )
    return target if settings.allow_cpu is None else replace(target, allow_cpu=settings.allow_cpu)


def provider_mistakes(target: str, provider: Mapping[str, str]) -> Iterator[str]:
    """Yield the provider's settings that would send the stack somewhere other than its target."""
    if target == "azure":
        if "metadataHost" in provider:
            remedy = "this points away from Azure; remove it, or set spotwake:target to localstack"
            yield mistake("azure-native:metadataHost", provider["metadataHost"], remedy)
        if provider.get("environment", "public").lower() not in ("public", "azurecloud"):
            remedy = "only Azure's public cloud is supported; remove it"
            yield mistake("azure-native:environment", provider["environment"], remedy)
    elif target in ("localstack", "sandbox"):
        yield from _ways_to_real_azure(target, provider)
    if target == "sandbox" and not all(name in os.environ for name in _SANDBOX_VARIABLES):
        yield mistake(
            "spotwake:target",
            target,
            'no sandbox here; run `spotwake-sandbox up` and `eval "$(spotwake-sandbox env)"`',
        )


def _ways_to_real_azure(target: str, provider: Mapping[str, str]) -> Iterator[str]:
    def wrong(key: str, remedy: str) -> str:
        reason = f"the {target} stack could reach real Azure; {remedy}"
        if key in provider:
            return mistake(f"azure-native:{key}", provider[key], reason)
        return f"azure-native:{key}: without it {reason}"

    host = provider.get("metadataHost", "")
    name = host.partition(":")[0].lower().rstrip(".")
    if not name or "/" in host or name.endswith(_REAL_DOMAINS):
        example = "localhost.localstack.cloud:4566" if target == "localstack" else "localhost:1"
        yield wrong("metadataHost", f"set it to a host and port, such as {example}")
    if provider.get("disableInstanceDiscovery", "").lower() != "true":
        yield wrong("disableInstanceDiscovery", "set it to true")
    for key in ("subscriptionId", "tenantId"):
        if provider.get(key) != _NO_ID:
            yield wrong(key, f"set it to {_NO_ID}")
    # Without these the provider falls back on the Azure CLI's own sign-in.
    for key in ("clientId", "clientSecret"):
        if not provider.get(key):
            yield f"azure-native:{key}: without it your own sign-in is used; set any placeholder"
