"""The stack's settings: their models, and how they are read and checked."""

from spotwake_components.settings.models import (
    DEFAULT_IMAGE,
    STACK_TAG,
    BudgetSettings,
    Hardware,
    PersonSettings,
    PoolSettings,
    QueueSettings,
    ResourceReference,
    Settings,
    SystemPoolSettings,
)

__all__ = [
    "DEFAULT_IMAGE",
    "STACK_TAG",
    "BudgetSettings",
    "Hardware",
    "PersonSettings",
    "PoolSettings",
    "QueueSettings",
    "ResourceReference",
    "Settings",
    "SystemPoolSettings",
]
