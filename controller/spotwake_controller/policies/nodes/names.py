"""A placeholder's name follows from what called for it, so that no occasion gets two."""

import hashlib


def job_name(purpose: str, *occasion: object) -> str:
    return f"{purpose}-{hashlib.sha256(repr(occasion).encode()).hexdigest()[:12]}"
