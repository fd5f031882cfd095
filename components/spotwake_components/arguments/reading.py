"""This module converts between the stack's settings and `Platform`'s arguments."""

import re
from typing import Any, cast

import pulumi
from pydantic import SecretStr
from pydantic.alias_generators import to_snake

from spotwake_components import targets
from spotwake_components.arguments.outputs import PlainArgs
from spotwake_components.arguments.types import PlatformArgs
from spotwake_components.settings import Settings, load
from spotwake_components.settings.errors import refuse

_CAMEL_CASE_KEY = re.compile(r'"[^"]*"|`[^`]*`|\b[a-z]+(?:[A-Z][a-z]+)+\b')


def read_args() -> PlatformArgs:
    """Return the stack's `spotwake:` settings as arguments, or stop with all their mistakes."""
    return cast(
        PlatformArgs, _with_secret_outputs(load.read_settings().model_dump(exclude_unset=True))
    )


def _with_secret_outputs(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_secret_outputs(each) for key, each in value.items()}
    return pulumi.Output.secret(value.get_secret_value()) if isinstance(value, SecretStr) else value


def checked_settings(name: str, args: PlainArgs, namespace: str) -> Settings:
    """Validate the arguments as a stack file's settings, or stop with all their mistakes."""
    subject = f"The arguments of the platform {name} have"
    refuse(map(_in_snake_case, args.mistakes), subject)
    given = {"target": "azure", "namespace": namespace, **args.values}
    settings, mistakes = load.check(given, lambda _: True)
    provider = load.section(load.stack_config(), "azure-native")
    wrong_provider = targets.provider_mistakes(str(given["target"]).strip().lower(), provider)
    refuse([*map(_in_snake_case, mistakes), *wrong_provider], subject)
    assert settings
    return load.for_its_target(settings)


def _in_snake_case(message: str) -> str:
    """Convert a message's keys to snake_case, except in quoted values and commands."""
    return _CAMEL_CASE_KEY.sub(
        lambda found: found[0] if found[0][0] in '"`' else to_snake(found[0]), message
    )
