"""This module turns Pulumi's configuration into settings, and reports all mistakes together."""

import hashlib
import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping
from difflib import SequenceMatcher
from typing import Any, TypeVar

import pulumi
import pulumi_azure_native
from pulumi.runtime import config as runtime_config
from pydantic import BaseModel, ValidationError
from pydantic.alias_generators import to_camel

from spotwake.validation import describe, mistake, suggestion
from spotwake_components import targets
from spotwake_components.cluster import blob_driver
from spotwake_components.settings import cross_checks, hardening_checks, webhook_checks
from spotwake_components.settings.base import PersonSettings
from spotwake_components.settings.defaults import OWN_CLUSTER_ONLY, with_defaults
from spotwake_components.settings.errors import refuse
from spotwake_components.settings.hardening import ClusterSettings, NetworkSettings
from spotwake_components.settings.models import (
    PoolSettings,
    QueueSettings,
    Settings,
    SystemPoolSettings,
    each_zone,
)

Model = TypeVar("Model", bound=BaseModel)

# A Kubernetes Secret holds 1 MiB.
_MAX_SECRET_BYTES = 1_000_000
_KEYS_OF_OTHER_TOOLS = {
    "min(Nodes?|Count|Size)": (
        "a pool always shrinks to zero; remove this, and raise idleMinutes to keep a node "
        "running between runs"
    ),
    "nodes|count|nodeCount|max(Count|Size)": "a pool grows from zero as needed; write maxNodes",
    "spot|useSpot|onDemand": "write `priority: Spot`, or `priority: Regular` for on-demand",
    "gpus?|gpuType|accelerators?|instanceType|sku": "the VM size decides the GPUs; write vmSize",
}
_OTHER_PACKAGES = ("spotwake", "azure-native", "azure", "kubernetes", "pulumi")
# If a faulty one of these keys fell back to its default, the checks between settings would report
# mistakes that are not there.
_KEYS_WITHOUT_A_SAFE_DEFAULT = {"hardware", "scaleDownMode", "azureRbac", "priority"}


def read_settings() -> Settings:
    """Return the stack's settings, or stop the program with a list of all their mistakes."""
    config = stack_config()
    for key, name in _settings_under_other_prefixes(config):
        pulumi.log.warn(f"{key} has no effect on spotwake. Did you mean spotwake:{name}?")
    settings = parse_settings(config, pulumi.get_stack(), runtime_config.is_config_secret)
    return for_its_target(settings)


def stack_config() -> dict[str, str]:
    # Pulumi's Config class can look a key up, but not list keys, and so cannot find a misspelling.
    return {**runtime_config.get_config_env(), **runtime_config.CONFIG.get()}


def for_its_target(settings: Settings) -> Settings:
    """Return the settings without those that their target has no service for."""
    if settings.budget and not targets.target_for(settings).has_subscription:
        pulumi.log.warn(f"spotwake:budget is left out, since {settings.target} has no budgets.")
        return settings.model_copy(update={"budget": None})
    return settings


def parse_settings(
    config: Mapping[str, str], stack: str, is_secret: Callable[[str], bool]
) -> Settings:
    """Check a stack's configuration, given as the flat keys and texts that Pulumi passes on."""
    provider = section(config, "azure-native")
    own = {key: _structured(text) for key, text in section(config, "spotwake").items()}
    given, in_the_defaults = with_defaults(own)
    given = _without_blanks(given)
    mistakes = [*_stray_keys(config), *(f"spotwake:{line}" for line in in_the_defaults)]
    if given.pop("location", None):
        mistakes.append("spotwake:location: set azure-native:location instead")
    if "location" in provider:
        given["location"] = provider["location"]
    given.setdefault("namespace", default_namespace(stack))

    settings, found = check(given, is_secret)
    mistakes += [
        f"azure-native:{line}" if re.match(r"location\b", line) else f"spotwake:{line}"
        for line in found
    ]
    mistakes += targets.provider_mistakes(str(given.get("target")).strip().lower(), provider)
    refuse(mistakes)
    assert settings
    return settings


def check(
    given: dict[str, Any], is_secret: Callable[[str], bool]
) -> tuple[Settings | None, list[str]]:
    """Return the settings if they can be read, and a line for each of their mistakes."""
    settings, mistakes = None, list(_secret_mistakes(given, is_secret))
    try:
        settings = Settings.model_validate(given)
    except ValidationError as error:
        mistakes += map(_with_a_better_hint, describe(error, Settings))
    return settings, [*mistakes, *_joint_mistakes(given)]


def _with_a_better_hint(line: str) -> str:
    """Reword an unknown-key error if the key is another tool's, such as `minNodes`."""
    for keys, remedy in _KEYS_OF_OTHER_TOOLS.items():
        if found := re.match(rf"(?i)(pools\.[^.]+\.({keys})): unknown key", line):
            return f"{found[1]}: {remedy}"
    return line


def section(config: Mapping[str, str], name: str) -> dict[str, str]:
    prefix = f"{name}:"
    return {key.removeprefix(prefix): config[key] for key in config if key.startswith(prefix)}


def _structured(text: str) -> Any:
    try:
        return json.loads(text) if text.lstrip().startswith(("{", "[")) else text
    except ValueError:
        return text


def _without_blanks(value: Any, depth: int = 0) -> Any:
    """Drop keys with nothing after them, which mean the same as no key."""
    if not isinstance(value, dict):
        return value
    if depth == 1:  # here the keys are names, and a name alone is a mistake worth reporting
        return {key: _without_blanks(inner, 2) for key, inner in value.items()}
    return {
        key: _without_blanks(inner, depth + 1)
        for key, inner in value.items()
        if inner not in (None, "")
    }


def default_namespace(stack: str) -> str:
    if re.fullmatch(r"[a-z0-9-]{0,40}[a-z0-9]", stack):
        return f"spotwake-{stack}"
    # The hash keeps `a.b` and `a_b` apart.
    readable = re.sub(r"[^a-z0-9]", "-", stack.lower())[:34]
    return f"spotwake-{readable}-{hashlib.sha256(stack.encode()).hexdigest()[:6]}"


def _stray_keys(config: Mapping[str, str]) -> Iterator[str]:
    """Find misspelled keys, which Pulumi and the provider both accept in silence."""
    arguments = inspect.signature(pulumi_azure_native.ProviderArgs).parameters
    known = [*map(to_camel, arguments), "version"]
    for key in section(config, "azure-native"):
        if key not in known:
            yield f"azure-native:{key}: unknown key; {suggestion(key, known)}"
    for key in config:
        namespace, _, name = key.partition(":")
        for meant in ("spotwake", "azure-native"):
            if (
                namespace != meant
                and SequenceMatcher(None, namespace.lower(), meant).ratio() > 0.85
            ):
                yield f"{key}: unknown key; did you mean {meant}:{name}?"


def _settings_under_other_prefixes(config: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the key and name of each setting that is under a prefix other than `spotwake:`.

    Pulumi prefixes a bare key with the project's name.
    """
    names = {"defaults", *(field.alias for field in Settings.model_fields.values())} - {"location"}
    for key in config:
        prefix, _, name = key.partition(":")
        if name in names and prefix not in _OTHER_PACKAGES:
            yield key, name


def _secret_mistakes(given: dict[str, Any], is_secret: Callable[[str], bool]) -> Iterator[str]:
    """Check the secrets ahead of the models, whose messages would show the values."""
    remedy = "set each with `pulumi config set --secret --path spotwake:secrets.NAME`"
    if re.search(r"//[^/]*@", str(given.get("packageIndex"))):
        del given["packageIndex"]
        yield (
            "packageIndex: a password here would show in every pod's spec; use an index "
            "that the network protects, or give requests a secret named PIP_INDEX_URL"
        )
    if "webhook" in given and (
        said := webhook_checks.mistake_in(given["webhook"], is_secret("spotwake:webhook"))
    ):
        del given["webhook"]
        yield f"webhook: {said}"
    secrets = given.get("secrets", {})
    if not isinstance(secrets, dict) or not all(
        isinstance(value, str) and value and "\0" not in value for value in secrets.values()
    ):
        del given["secrets"]
        yield f"secrets: must map names to text that is not empty; {remedy}"
    elif secrets and not is_secret("spotwake:secrets"):
        yield f"secrets: stored as plain text; {remedy}"
    elif sum(len(value.encode()) for value in secrets.values()) > _MAX_SECRET_BYTES:
        yield "secrets: more than 1 MB in all; keep large values elsewhere"


def _joint_mistakes(given: Mapping[str, Any]) -> Iterator[str]:
    pools = _readable(PoolSettings, given.get("pools"))
    queues = _readable(QueueSettings, given.get("queues"))
    unreadable = [name for name in _entries(given.get("pools")) if name not in pools]
    for name, pool in pools.items():
        yield from cross_checks.pool_mistakes(name, pool)
    for name, queue in queues.items():
        yield from cross_checks.queue_mistakes(name, queue, pools, unreadable)
    yield from cross_checks.order_mistakes(queues)
    yield from cross_checks.name_mistakes(pools, queues)
    yield from cross_checks.default_mistakes(queues)
    if "existingCluster" in given:
        for key in filter(given.__contains__, OWN_CLUSTER_ONLY):
            yield mistake(key, given[key], "an existing cluster's owner decides this; remove it")
    gpu_nodes = sum(pool.kept_nodes for pool in each_zone(pools).values())
    yield from _hardening_mistakes(given, gpu_nodes)


def _hardening_mistakes(given: Mapping[str, Any], gpu_nodes: int) -> Iterator[str]:
    def group(model: type[Model], key: str) -> Model | None:
        return _readable(model, {key: given.get(key)}).get(key)

    if cluster := group(ClusterSettings, "cluster"):
        listed = given.get("operators")
        entries = dict(enumerate(listed if isinstance(listed, list) else [listed]))
        operators = _readable(PersonSettings, entries).values()
        yield from hardening_checks.cluster_mistakes(given, cluster, operators)
    if network := group(NetworkSettings, "network"):
        system = group(SystemPoolSettings, "systemPool") or SystemPoolSettings()
        yield from hardening_checks.network_mistakes(given, network, gpu_nodes + system.nodes + 1)
    version = cluster and cluster.kubernetes_version
    if given.get("datasets") and version and version < blob_driver.OLDEST_KUBERNETES:
        yield mistake("cluster.kubernetesVersion", version, blob_driver.TOO_OLD)
    yield from hardening_checks.other_mistakes(given)


def _entries(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _readable(model: type[Model], entries: Any) -> dict[str, Model]:
    """Parse each entry without its faulty keys, so that one mistake does not hide the others.

    An entry that cannot be parsed without those keys is left out.
    """
    readable = {}
    for name, entry in _entries(entries).items():
        while isinstance(entry, dict):
            try:
                readable[name] = model.model_validate(entry)
                break
            except ValidationError as error:
                faulty = {problem["loc"][0] for problem in error.errors()}
                if not faulty <= entry.keys() or faulty & _KEYS_WITHOUT_A_SAFE_DEFAULT:
                    break
                entry = {key: value for key, value in entry.items() if key not in faulty}
    return readable
