"""This module defines the errors that are shown to users without a traceback."""


class SpotwakeError(Exception):
    """This error is one that the user can fix. Its text names the cause and the remedy."""


class UnreachableError(SpotwakeError):
    """A run could not be followed to its end, so nothing is known of how it went."""
