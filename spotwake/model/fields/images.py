"""This module reads the names of container images as a container runtime does."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

DOCKER_HUB = "docker.io"
_MOST_CHARACTERS = 500
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_HOST = r"(?i:[a-z0-9][a-z0-9.-]*)(?::[0-9]{1,5})?"
_REFERENCE = re.compile(
    rf"(?P<path>{_PART}(?:/{_PART})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?"
    r"(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Reference:
    """A reference names one image, with the parts filled in that people leave out."""

    registry: str
    repository: str
    tag: str
    digest: str | None

    @property
    def name(self) -> str:
        return f"{self.registry}/{self.repository}"


def reference(text: str) -> Reference:
    registry, rest = _split(text)
    if len(text) > _MOST_CHARACTERS or not (found := _REFERENCE.fullmatch(rest)):
        raise ValueError(
            "give an image as `docker pull` takes it, such as contoso.azurecr.io/trainer:7, "
            "with its name in lower case"
        )
    path = found["path"]
    is_official = registry == DOCKER_HUB and "/" not in path
    repository = f"library/{path}" if is_official else path
    return Reference(registry, repository, found["tag"] or "latest", found["digest"])


def checked(text: str) -> str:
    """Return the text without the blanks around it, if it names an image."""
    reference(text := text.strip())
    return text


def place(text: str) -> str:
    """Return an entry of `allowedImages` in full: a registry, a folder in one, or a repository."""
    text = text.strip().removesuffix("*")
    registry, rest = _split(text if "/" in text or "." not in text else f"{text}/")
    if not re.fullmatch(rf"({_PART}/)*({_PART})?", rest) or not text:
        raise ValueError(
            "give a registry, a folder or a repository with no tag, such as contoso.azurecr.io/"
        )
    is_a_folder = not rest or rest.endswith("/")
    return f"{registry}/{rest}".rstrip("/") if is_a_folder else reference(text).name


def is_admitted(image: Reference, places: Iterable[str]) -> bool:
    return any(f"{image.name}/".startswith(f"{each}/") for each in places)


def _split(text: str) -> tuple[str, str]:
    """Return the registry, and the rest. The first part is a registry if it looks like a host."""
    first, has_more, rest = text.partition("/")
    if has_more and re.fullmatch(_HOST, first) and (first == "localhost" or set(first) & {*".:"}):
        return DOCKER_HUB if first == f"index.{DOCKER_HUB}" else first.lower(), rest
    return DOCKER_HUB, text
