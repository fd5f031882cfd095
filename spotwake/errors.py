"""The errors that users are meant to read."""


class SpotwakeError(Exception):
    """Something that the user can mend. The text names the cause and the remedy."""


class UnreachableError(SpotwakeError):
    """A run could not be followed to its end, so nothing is known of how it went."""
