"""A placeholder's name is a hash of its cause, so that one cause never starts two Jobs."""

import hashlib


def job_name(purpose: str, *occasion: object) -> str:
    return f"{purpose}-{hashlib.sha256(repr(occasion).encode()).hexdigest()[:12]}"
