"""This module defines what all holders have in common. Each wraps an object that can change."""

from typing import Any

Address = tuple[str, ...]
"""An address lists the names and indices that lead to an object, such as ("model", ".count")."""

WHOLE = None
"""A change has this in place of a name if it replaces all of a holder's contents."""


class Absent:
    """This class stands for the value of a name that has none."""


class Holder:
    """A plain Holder only gives an object an address. Its subclasses watch the contents too."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.address: Address = ()
        self.children: dict[str, Holder] = {}
        self.is_in_a_data_set = False
        self.sample_of: Holder | None = None
        """This is the long container whose items are watched through this one and a few others."""
        self.is_known_to_change = False
        self.is_sampled = False
        """This is true if `has_changed` compares only a part of the contents."""

    def has_changed(self) -> bool:
        return False

    def changes(self) -> dict[Any, Any]:
        """Return the changed values by name, or all contents under WHOLE."""
        raise NotImplementedError

    def put_back(self, key: Any, value: Any) -> None:
        raise NotImplementedError

    def beginning(self, key: Any) -> object:
        """Return a summary of the initial value, or None. It shows if a run's settings differ."""
        return None

    def label(self, key: Any) -> str:
        return ""


class Fingerprinted(Holder):
    """A Fingerprinted holder is stored whole once its fingerprint differs."""

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self.noted = self.fingerprint()

    def has_changed(self) -> bool:
        return self.fingerprint() != self.noted

    def fingerprint(self) -> object:
        raise NotImplementedError
