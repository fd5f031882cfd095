"""The stand-ins refuse a request with the error that Azure would give."""


class RefusalError(Exception):
    """A request is refused, with the status and the code that Azure would give."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.status = status
        self.code = code
        self.message = message
