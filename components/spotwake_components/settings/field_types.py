"""This module defines the types of settings. Each normalizes what people type for Azure."""

import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from ipaddress import IPv4Network
from typing import Annotated, Any
from urllib.parse import urlsplit
from uuid import UUID

from pulumi.runtime.rpc import UNKNOWN
from pydantic import AfterValidator, BeforeValidator, Field, WrapValidator

from spotwake.azure.vm_sizes import ALL_SIZES, VM_SIZES
from spotwake.model.fields import images
from spotwake.model.fields.times import as_seconds
from spotwake.validation import suggestion
from spotwake_components.settings.regions import refuse_a_misspelling

_LABEL_PART = r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = rf"([a-z0-9]([a-z0-9.-]{{0,251}}[a-z0-9])?/)?{_LABEL_PART}"
_RESERVED_LABEL = r"(.+\.)?(kubernetes\.io|k8s\.io|kubernetes\.azure\.com|spotwake)/.*"
_LABELS_OF_AKS = ("agentpool", "accelerator", "storageprofile", "storagetier")
_PRIVATE_RANGES = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10")
_NAMESPACES_OF_AKS = (
    r"default|kube-.*|(aks|gatekeeper|calico|tigera|app-routing)-(command|system|operator|istio-.*)"
)
_SMALLEST_BY_GPU = {
    size.gpu: name for name, size in reversed(VM_SIZES.items()) if not size.is_a_slice
}
A_SIZE_FOR_EACH_GPU = f"GPU pools take sizes such as {', '.join(sorted(_SMALLEST_BY_GPU.values()))}"
_MOST_DAYS = 36500
_BYTES = {"mi": 2**20, "gi": 2**30, "ti": 2**40, "m": 10**6, "g": 10**9, "t": 10**12}


def _fold(word: object) -> str:
    return re.sub(r"[\s_-]", "", str(word)).casefold()


def _choose(value: object, choices: tuple[str, ...]) -> str:
    for choice in choices:
        if _fold(choice) == _fold(value):
            return choice
    raise ValueError(suggestion(str(value), choices))


def one_of(*choices: str) -> BeforeValidator:
    """Accept one of these words, whatever its case and spacing."""
    return BeforeValidator(lambda value: _choose(value, choices))


def _text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return str(value)
    return value.strip() if isinstance(value, str) else value


def _matching(pattern: str, remedy: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(remedy)
        return text

    return AfterValidator(check)


def _listed(split: Callable[[str], list[str]]) -> BeforeValidator:
    def as_list(value: Any) -> Any:
        if isinstance(value, list):
            return value
        return split(value) if isinstance(value, str) else [value]

    return BeforeValidator(as_list)


OneOrMany = _listed(lambda text: text.replace(",", " ").split())
"""This validator accepts a single entry, or entries separated by commas, in place of a list."""


def _vm_size(text: str) -> str:
    name = "Standard_" + re.sub(r"(?i)^standard_", "", re.sub(r"\s+", "_", text))
    return next((known for known in ALL_SIZES if _fold(known) == _fold(name)), name)


def _guid(text: str) -> str:
    try:
        return str(UUID(text))
    except ValueError:
        raise ValueError(
            "give the Entra object id, a GUID: `az ad user show --id NAME --query id`"
        ) from None


def _taint(text: str) -> str:
    match = re.fullmatch(rf"(?P<pair>{_LABEL_KEY}={_LABEL_PART}):(?P<effect>\w+)", text)
    if not match:
        raise ValueError("write it as key=value:Effect, such as sku=gpu:NoSchedule")
    effect = _choose(match["effect"], ("NoSchedule", "PreferNoSchedule", "NoExecute"))
    return f"{match['pair']}:{effect}"


def _label_key(text: str) -> str:
    if not re.fullmatch(_LABEL_KEY, text):
        raise ValueError("a label's name takes up to 63 letters, digits, dots, - and _")
    if re.fullmatch(_RESERVED_LABEL, text) or text.lower() in _LABELS_OF_AKS:
        raise ValueError("AKS or spotwake sets this label; remove it")
    return text


def _max_price(price: float) -> float:
    if price != -1 and not (price > 0 and round(price, 5) == price):
        raise ValueError("give US dollars an hour with up to five decimals, or -1 for no cap")
    return price


def _cores(value: Any) -> Any:
    match = re.fullmatch(r"(\d+)m", str(value).strip())
    return int(match[1]) / 1000 if match else value


def _memory(text: str) -> str:
    match = re.fullmatch(r"(?i)(\d+(?:\.\d+)?)\s*([mgt]i?)b?", text)
    if not match:
        raise ValueError("give a number and a unit, such as 16Gi")
    mebibytes = int(Decimal(match[1]) * _BYTES[match[2].lower()] / 2**20)
    if mebibytes < 512:
        raise ValueError("the worker and a command need at least 512Mi")
    return f"{mebibytes}Mi"


def _cidr(text: str) -> str:
    try:
        network = IPv4Network(text, strict=False)
    except ValueError:
        raise ValueError("give an IPv4 range, such as 10.60.0.0/22") from None
    if str(network.network_address) != text.partition("/")[0]:
        raise ValueError(f"a range begins at its first address; did you mean {network}?")
    return str(network)


def _public(cidr: str) -> str:
    if any(IPv4Network(cidr).subnet_of(IPv4Network(private)) for private in _PRIVATE_RANGES):
        raise ValueError(
            "the API server sees only public addresses; give this network's outbound address"
        )
    return cidr


def _duration(value: Any) -> str:
    if not as_seconds(str(value)):
        raise ValueError("give more than zero, or remove the setting")
    return str(value)


def _retention_days(value: Any) -> float:
    with suppress(TypeError, ValueError):
        if 0 < float(value) <= _MOST_DAYS:
            return float(value)
    raise ValueError(
        f"give a number of days above 0 and up to {_MOST_DAYS}, such as 30 or 0.5, or remove the "
        "setting to keep runs until someone deletes them"
    )


def _index_url(text: str) -> str:
    url = urlsplit(text)
    if url.scheme not in ("http", "https") or not url.hostname or re.search(r"\s|\$\(", text):
        raise ValueError("give the index's URL, such as https://mirror.example.com/simple")
    return text


def _resource_id(rest: str, command: str) -> AfterValidator:
    pattern = rf"(?i)/subscriptions/[\w-]+/resourceGroups/[\w.()-]+{rest}"
    return _matching(pattern, f"give the whole id, as `az {command} --query id` prints it")


def _own_namespace(name: str) -> str:
    if re.fullmatch(_NAMESPACES_OF_AKS, name):
        raise ValueError(
            "Kubernetes or AKS owns this namespace, and a stack creates and deletes its own; "
            "remove the setting, or choose another"
        )
    return name


_OrUnknown = WrapValidator(lambda value, check: value if value == UNKNOWN else check(value))
"""This validator passes an argument that a preview does not know yet. `up` then checks it."""

Text = Annotated[str, BeforeValidator(_text)]
Name = Annotated[Text, _matching(r"[\w.()-]{1,90}", "give the resource's name as Azure shows it")]
Location = Annotated[
    Text,
    AfterValidator(_fold),
    _matching(r"[a-z][a-z0-9]+", "give a region, such as italynorth"),
    AfterValidator(refuse_a_misspelling),
    _OrUnknown,
]
VmSizeName = Annotated[
    Text,
    AfterValidator(_vm_size),
    _matching(r"[\w-]+", f"not the name of a VM size; {A_SIZE_FOR_EACH_GPU}"),
]
Guid = Annotated[Text, AfterValidator(_guid)]
Email = Annotated[Text, _matching(r"[^@\s]+@[^@\s]+\.[^@\s]+", "give an email address"), _OrUnknown]
Zone = Annotated[Text, _matching(r"[1-4]", "a region's zones are 1, 2 and 3")]
Taint = Annotated[Text, AfterValidator(_taint)]
LabelKey = Annotated[Text, AfterValidator(_label_key)]
LabelValue = Annotated[
    Text, _matching(_LABEL_PART, "a label's value takes up to 63 letters, digits, dots, - and _")
]
TagKey = Annotated[
    Text,
    _matching(
        r"(?i)(?!spotwake)[^<>%&\\?/]{1,128}",
        r"use up to 128 characters, none of < > % & \ ? /, and do not begin with spotwake",
    ),
]
TagValue = Annotated[Text, _matching(r".{0,256}", "use up to 256 characters, on one line")]
Image = Annotated[
    Text, _matching(r"[a-z0-9][\w./:@-]*", "give an image reference, such as registry/name:tag")
]
ImagePlace = Annotated[Text, AfterValidator(images.place), _OrUnknown]
AccountName = Annotated[
    Text,
    _matching(r"[a-z0-9]{3,24}", "give the storage account's name: 3 to 24 letters and digits"),
    _OrUnknown,
]
ContainerName = Annotated[
    Text,
    _matching(
        r"(?=.{3,63}$)[a-z0-9]+(-[a-z0-9]+)*",
        "give the container's name alone: 3 to 63 lowercase letters, digits and hyphens",
    ),
    _OrUnknown,
]
DatasetName = Annotated[
    Text,
    _matching(
        r"[A-Za-z0-9][A-Za-z0-9._-]{0,49}",
        "this becomes a folder in /data, so use up to 50 letters, digits, dots, - and _",
    ),
]
MaxPrice = Annotated[float, AfterValidator(_max_price)]
Cores = Annotated[float, BeforeValidator(_cores)]
Memory = Annotated[Text, AfterValidator(_memory)]
SecretName = Annotated[
    str,
    _matching(
        r"(?!SPOTWAKE_)[A-Za-z_][A-Za-z0-9_]{0,127}",
        "name it like an environment variable, and do not begin with SPOTWAKE_",
    ),
]
PoolName = Annotated[
    Text,
    _matching(
        r"(?!system$)[a-z][a-z0-9]{0,11}",
        "a pool's name is 1 to 12 lowercase letters or digits, a letter first, and not `system`",
    ),
]
DnsName = Annotated[
    Text,
    _matching(
        r"[a-z0-9]([a-z0-9-]{0,48}[a-z0-9])?",
        "use up to 50 lowercase letters, digits and hyphens, with no hyphen at either end",
    ),
]
Namespace = Annotated[DnsName, AfterValidator(_own_namespace)]
NamePrefix = Annotated[
    Text,
    _matching(
        r"[a-z][a-z0-9-]{0,10}[a-z0-9]",
        "use 2 to 12 lowercase letters, digits and hyphens, a letter first and no hyphen last",
    ),
]
Cidr = Annotated[Text, AfterValidator(_cidr)]
PublicRanges = Annotated[
    list[Annotated[Cidr, AfterValidator(_public), _OrUnknown]], Field(max_length=200), OneOrMany
]
TimeOfDay = Annotated[
    Text,
    _matching(r"([01]?\d|2[0-3]):[0-5]\d", 'give hours and minutes in quotes, such as "22:00"'),
    AfterValidator(lambda text: text.zfill(5)),
]
UtcOffset = Annotated[
    Text, _matching(r"[+-](0\d|1[0-4]):[0-5]\d", 'give it in quotes, such as "+01:00" or "-08:00"')
]
KubernetesVersion = Annotated[
    Text,
    # Without quotes, YAML reads 1.40 as 1.4.
    _matching(r"1\.[3-9]\d", 'give a minor version from "1.30" up, in quotes and without a patch'),
]
Duration = Annotated[str, BeforeValidator(_duration)]
RetentionDays = Annotated[float, BeforeValidator(_retention_days)]
IndexUrl = Annotated[Text, AfterValidator(_index_url), _OrUnknown]
VaultSecretName = Annotated[
    Text, _matching(r"[A-Za-z0-9-]{1,127}", "a secret's name has only letters, digits and hyphens")
]
ResourceGroupId = Annotated[Text, _resource_id("", "group show"), _OrUnknown]
SubnetId = Annotated[
    Text,
    _resource_id(
        r"/providers/Microsoft\.Network/virtualNetworks/[\w.-]+/subnets/[\w.-]+",
        "network vnet subnet show",
    ),
    _OrUnknown,
]
WorkspaceId = Annotated[
    Text,
    _resource_id(
        r"/providers/Microsoft\.OperationalInsights/workspaces/[\w-]+",
        "monitor log-analytics workspace show",
    ),
    _OrUnknown,
]
