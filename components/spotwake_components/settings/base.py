"""This module has the base class of settings, and the settings for people and resources."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic.alias_generators import to_camel

from spotwake_components.settings import field_types
from spotwake_components.settings.field_types import one_of

_RESOURCE_ID = (
    r"(?i)/subscriptions/[\w-]+/resourceGroups/(?P<resourceGroup>[^/]+)"
    r"/providers/[^/]+/[^/]+/(?P<name>[^/]+)"
)


class SettingsGroup(BaseModel):
    """A `SettingsGroup` is a group of settings, whose keys are spelled as in the stack file."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        validate_by_name=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _is_a_mapping(cls, given: Any) -> Any:
        return given if isinstance(given, dict | cls) else cls._from_one_value(given)

    @classmethod
    def _from_one_value(cls, value: Any) -> dict[str, Any]:
        """Return the mapping for which a single value is shorthand, or raise with an example."""
        fields = list(cls.model_fields.values())
        if keys := [field.alias for field in fields if field.is_required()]:
            first = value if isinstance(value, str | int | float) else "..."
            rest = "".join(f", {key}: ..." for key in keys[1:])
            raise ValueError(f"write it as a mapping, such as {{{keys[0]}: {first}{rest}}}")
        raise ValueError(f"write a mapping with any of {', '.join(str(f.alias) for f in fields)}")


class PersonSettings(SettingsGroup):
    """These settings name a user, group or service principal in Entra ID."""

    id: field_types.Guid
    """The Entra object id."""
    principal_type: Annotated[str, one_of("User", "Group", "ServicePrincipal")]
    """`User`, `Group` or `ServicePrincipal`."""
    user_principal_name: field_types.Text | None = None
    """The sign-in name of an operator who is a user. A cluster with Entra needs it."""


class ResourceReference(SettingsGroup):
    """These settings name an Azure resource that already exists. Its id can stand for both."""

    name: field_types.Name
    """The resource's name."""
    resource_group: field_types.Name
    """The resource group that holds it, in the stack's subscription."""

    @classmethod
    def _from_one_value(cls, value: Any) -> dict[str, Any]:
        if found := re.fullmatch(_RESOURCE_ID, str(value).strip()):
            return found.groupdict()
        # A registry or a vault is often known by its host's name.
        host = re.fullmatch(r"(?:https://)?([\w-]+)\.(azurecr\.io|vault\.azure\.net)/?", str(value))
        return super()._from_one_value(host[1] if host else value)
