"""This module has the base class of settings, and the settings for people and resources."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from spotwake_components.settings import field_types
from spotwake_components.settings.field_types import one_of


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


class PersonSettings(SettingsGroup):
    """These settings name a user, group or service principal in Entra ID."""

    id: field_types.Guid
    """The Entra object id."""
    principal_type: Annotated[str, one_of("User", "Group", "ServicePrincipal")]
    """`User`, `Group` or `ServicePrincipal`."""
    user_principal_name: field_types.Text | None = None
    """The sign-in name of an operator who is a user. A cluster with Entra needs it."""


class ResourceReference(SettingsGroup):
    """These settings name an Azure resource that already exists."""

    name: field_types.Name
    """The resource's name."""
    resource_group: field_types.Name
    """The resource group that holds it, in the stack's subscription."""
