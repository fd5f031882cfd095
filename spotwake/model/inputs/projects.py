"""This module turns a pyproject.toml and its uv.lock into pip's lines.

It needs only the standard library. The formats are at https://packaging.python.org/specifications
and https://docs.astral.sh/uv/concepts/projects/dependencies.
"""

import json
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from spotwake.errors import SpotwakeError
from spotwake.model.inputs.requirements import normalized, package_in

PROJECT, LOCK = "pyproject.toml", "uv.lock"

Table = Mapping[str, Any]


@dataclass(frozen=True)
class Dependencies:
    """A project's dependencies are the lines to install, and the versions that they keep to."""

    lines: list[str]
    pins: list[str] = field(default_factory=list)


def is_a_project(file: Path) -> bool:
    return file.suffix == ".toml"


def can_be_built(folder: Path) -> bool:
    """Return whether a project says how it is built. uv installs no project that does not."""
    return (folder / "setup.py").exists() or "build-system" in _read(folder / PROJECT)


def dependencies_of(
    file: Path,
    extras: Collection[str] = (),
    is_provided: Callable[[str], bool] = lambda name: False,
) -> Dependencies:
    """Return what the project depends on, in the versions of the lock file beside it, if any.

    `is_provided` names the image's own packages. What only those need is not pinned, since the
    image may have other versions of them.
    """
    document, lock = _read(file), file.with_name(LOCK)
    project = document.get("project", {})
    if "dependencies" in project.get("dynamic", []) or not project:
        is_poetrys = "poetry" in document.get("tool", {})
        remedy = "`poetry export`" if is_poetrys else "`pip list --format=freeze`"
        raise SpotwakeError(
            f"{file} lists no dependencies under [project]. Name a requirements file, as from "
            f"{remedy}, or write `requirements: [.]` to have the project built."
        )
    try:
        lines = list(_declared(project, ["", *extras], set()))
        if lock.is_file():
            return _locked(lines, document, extras, lock, is_provided)
        return Dependencies(list(_with_sources(lines, document, file.parent, is_provided)))
    except (KeyError, TypeError, AttributeError) as error:
        raise SpotwakeError(
            f"{file}, or the {LOCK} beside it, has an entry that is missing or of the wrong kind "
            f"({error}). `uv lock` names the line."
        ) from None


def _read(file: Path) -> dict[str, Any]:
    data = file.read_bytes()
    try:
        return tomllib.loads(data.decode(json.detect_encoding(data), "replace"))
    except tomllib.TOMLDecodeError as error:
        raise SpotwakeError(f"{file} is not valid TOML: {error}. Correct it.") from None


def _declared(project: Table, extras: Collection[str], seen: set[str]) -> Iterator[str]:
    """Yield the requirements of these extras and of those they name. "" is the project itself."""
    groups = {normalized(k): v for k, v in project.get("optional-dependencies", {}).items()}
    groups[""] = project.get("dependencies", [])
    for extra in map(normalized, extras):
        if extra not in seen:
            seen.add(extra)
            if not isinstance(groups[extra], list):
                raise TypeError("dependencies must be a list")
            for line in groups[extra]:
                if package_in(line.strip()) == normalized(project.get("name", "")):
                    yield from _declared(project, extras_in(line), seen)
                else:
                    yield " ".join(line.split())


def extras_in(line: str) -> list[str]:
    found = re.search(r"\[([\w\s,.-]*)\]", line.partition(";")[0])
    return found[1].replace(",", " ").split() if found else []


def _with_sources(
    lines: list[str], document: Table, folder: Path, is_provided: Callable[[str], bool]
) -> Iterator[str]:
    """Yield the lines with the sources of [tool.uv], or pip would take namesakes from its index."""
    settings = document.get("tool", {}).get("uv", {})
    sources = {normalized(name): each for name, each in settings.get("sources", {}).items()}
    indexes = {each.get("name"): each for each in settings.get("index", [])}
    yield from (_index(each["url"]) for each in indexes.values() if not each.get("explicit"))
    for line in lines:
        name = package_in(line) or ""
        found = [] if is_provided(name) else sources.get(name, [])
        found = [each for each in _listed(found) if not each.keys() & {"extra", "group"}]
        yield from (_index(indexes[each["index"]]["url"]) for each in found if "index" in each)
        if not (direct := [each for each in found if "index" not in each]):
            yield line
        for source in direct:
            if source.get("workspace"):
                raise SpotwakeError(f"{name} is in the project's workspace. Run `uv lock` first.")
            markers = [line.partition(";")[2], source.get("marker")]
            yield _from_source(name, extras_in(line), source, folder, markers)


def _locked(
    lines: list[str],
    document: Table,
    extras: Collection[str],
    lock: Path,
    is_provided: Callable[[str], bool],
) -> Dependencies:
    packages: dict[str, list[Table]] = {}
    for package in _read(lock)["package"]:
        packages.setdefault(package["name"], []).append(package)
    direct, pins, indexes = dict[str, str](), set[str](), set[str]()
    root = normalized(document["project"]["name"])
    edges: list[Table] = [{"name": root, "extra": list(map(normalized, extras))}]
    for edge in edges:
        name = edge["name"]
        if is_provided(name):
            continue
        # An edge names a version and a source only if the lock has several of that package.
        package = next(
            each
            for each in packages[name]
            if all(each.get(key) == edge[key] for key in edge.keys() & {"version", "source"})
        )
        optional = package.get("optional-dependencies", {})
        found = [each for extra in edge.get("extra", []) for each in optional.get(extra, [])]
        edges += [each for each in [*package.get("dependencies", []), *found] if each not in edges]
        source, marker = package["source"], edge.get("marker")
        where = " or ".join(f"({each})" for each in package.get("resolution-markers", []))
        if "registry" in source:
            markers = [marker, where] if packages[name][1:] else []
            pins.add(_with_markers(f"{name}=={package['version']}", markers))
            if urlsplit(source["registry"]).hostname:
                indexes.add(source["registry"].rstrip("/"))
        elif "virtual" in source and name != root:  # it has nothing but dependencies
            for each in package.get("dependencies", []):
                direct[_with_markers(each["name"], [each.get("marker")])] = name
        elif name != root:
            direct[_from_source(name, edge.get("extra", []), source, lock.parent, [marker])] = name
    by_name = [line for line in lines if package_in(line) not in direct.values()]
    # The one index that the project does not name is uv's default, for which pip has its own.
    settings = json.dumps(document.get("tool", {}).get("uv", {}))
    if len(unnamed := {url for url in indexes if url not in settings}) == 1:
        indexes -= unnamed
    return Dependencies([*map(_index, sorted(indexes)), *by_name, *direct], sorted(pins))


def _from_source(
    name: str, extras: Collection[str], source: Table, folder: Path, markers: list[str | None]
) -> str:
    """Return the line for a package from git, a URL or a path, as either file describes that."""
    wanted = f"[{','.join(extras)}]" if extras else ""
    inside = source.get("subdirectory")
    if "git" in source:
        url = urlsplit(source["git"].removeprefix("git+"))
        revision = url.fragment or source.get("rev") or source.get("tag") or source.get("branch")
        inside = inside or parse_qs(url.query).get("subdirectory", [None])[0]
        address = f"git+{url.scheme}://{url.netloc}{url.path}@{revision or 'HEAD'}"
    elif "url" in source:
        address = source["url"]
    else:
        path = source.get("path") or source.get("directory") or source["editable"]
        return _with_markers(f"{(folder / path).absolute()}{wanted}", markers)
    address += f"#subdirectory={inside}" if inside else ""
    return _with_markers(f"{name}{wanted} @ {address}", markers)


def _with_markers(line: str, markers: list[str | None]) -> str:
    condition = " and ".join(f"({marker.strip()})" for marker in markers if marker)
    return f"{line} ; {condition}" if condition else line


def _index(url: str) -> str:
    return f"--extra-index-url {url}"


def _listed(sources: Table | list[Table]) -> list[Table]:
    return sources if isinstance(sources, list) else [sources]
