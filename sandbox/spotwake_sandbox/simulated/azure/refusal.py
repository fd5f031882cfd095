"""An error as Azure would give it."""


class RefusalError(Exception):
    """A request is refused, with the status and the code that Azure would give."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.status = status
        self.code = code
        self.message = message
