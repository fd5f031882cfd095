"""This module pins a new project to one release of spotwake, and to its libraries' versions.

spotwake is in no package index, so its bare name could install a stranger's package. A project
names it by a URL that others can reach, or else carries its wheel.
"""

import json
import re
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from spotwake.errors import SpotwakeError

FILES = ("requirements.txt", "constraints.txt")

_BUILD_SECONDS = 600
_REMEDY = (
    "Give --from a wheel, a checkout, or a URL such as git+https://HOST/TEAM/spotwake.git@TAG."
)
_REQUIREMENTS = """\
--constraint constraints.txt
# To upgrade spotwake, change the next line. Never give its name alone: it is in no package index.
{}
"""


def pinned(source: str | None) -> dict[str, bytes]:
    """Return the contents of the files that pin the project, by their paths in it.

    `source` is the URL, wheel or checkout of spotwake. By default it is where this one came from.
    """
    record = json.loads(metadata.distribution("spotwake").read_text("direct_url.json") or "{}")
    # An editable install runs the checkout's current code, so the checkout is what gets pinned.
    if not source and record.get("dir_info", {}).get("editable"):
        source = str(Path(__file__).parents[3])
    origin, files = source or _installed_from(record), {}
    if re.match(r"(?!(git\+)?file:)[a-z+]+://", origin):
        line = f"spotwake[infra] @ {_checked(origin)}"
    else:
        name, content = _wheel(origin)
        if not source and name.split("-")[1] != (version := metadata.version("spotwake")):
            raise SpotwakeError(f"{origin} no longer holds spotwake {version}. {_REMEDY}")
        files[f"vendor/{name}"] = content
        line = f"./vendor/{name}[infra]"
    texts = (_REQUIREMENTS.format(line), _constraints())
    return files | {name: text.encode() for name, text in zip(FILES, texts, strict=True)}


def _installed_from(record: dict[str, Any]) -> str:
    """Return the URL from which this spotwake was installed, with its commit if it has one."""
    if not (url := record.get("url")):
        raise SpotwakeError(f"Cannot tell where this spotwake was installed from. {_REMEDY}")
    if repository := record.get("vcs_info"):
        url = f"{repository['vcs']}+{url}@{repository['commit_id']}"
    return f"{url}#subdirectory={part}" if (part := record.get("subdirectory")) else str(url)


def _checked(url: str) -> str:
    parts = urlsplit(url)
    if parts.password and not re.fullmatch(r"\$\{\w+\}", parts.password):
        raise SpotwakeError("--from: the password would be committed. Write it as ${VARIABLE}.")
    if re.search(r"\s", url):
        raise SpotwakeError("--from: a URL cannot have spaces. Write each as %20.")
    if parts.scheme.startswith("git+") and "@" not in parts.path:
        raise SpotwakeError("--from: the URL names no release. Add @TAG or @COMMIT to it.")
    if parts.path.endswith(".git") or (".git@" in parts.path and "git+" not in parts.scheme):
        raise SpotwakeError(f"--from: pip needs git+ before a repository's URL. {_REMEDY}")
    return url


def _wheel(origin: str) -> tuple[str, bytes]:
    """Return the name and content of the wheel at a local path or URL, building it if need be."""
    if not origin.startswith("git+"):
        is_a_url = origin.startswith("file:")
        path = Path(url2pathname(urlsplit(origin).path) if is_a_url else origin).resolve()
        if not path.exists():
            raise SpotwakeError(f"There is no {path} to take spotwake from. {_REMEDY}")
        if path.suffix == ".whl":
            return _read_wheel(path, origin)
        origin = origin if is_a_url else str(path)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, origin]
        try:
            subprocess.run(command, capture_output=True, check=True, timeout=_BUILD_SECONDS)
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            said = (error.stderr or b"").decode(errors="replace").strip()[-1000:]
            raise SpotwakeError(f"Cannot build a wheel from {origin}. {_REMEDY}\n{said}") from None
        return _read_wheel(next(Path(folder).glob("*.whl")), origin)


def _read_wheel(file: Path, origin: str) -> tuple[str, bytes]:
    if not file.name.startswith("spotwake-"):
        raise SpotwakeError(f"{origin} holds {file.name}, which is not spotwake. {_REMEDY}")
    return file.name, file.read_bytes()


def _constraints() -> str:
    """List the installed version of each library that the program needs.

    A library that spotwake itself pins is left out, so that an upgrade can change its version.
    """
    versions, left_to_spotwake = {}, {"spotwake"}
    waiting, seen = [Requirement("spotwake[infra]")], set()
    while waiting:
        needed = waiting.pop()
        name = canonicalize_name(needed.name)
        if (key := (name, frozenset(needed.extras))) in seen:
            continue
        seen.add(key)
        versions[name] = metadata.version(name)
        for each in map(Requirement, metadata.requires(name) or []):
            if not each.marker or any(
                each.marker.evaluate({"extra": extra}) for extra in ("", *needed.extras)
            ):
                waiting.append(each)
                if name == "spotwake" and str(each.specifier).startswith("=="):
                    left_to_spotwake.add(canonicalize_name(each.name))
    pins = [f"{name}=={versions[name]}\n" for name in sorted(versions.keys() - left_to_spotwake)]
    return "# Everyone installs these versions of spotwake's libraries.\n" + "".join(pins)
