"""This module writes a repository that a colleague or CI can clone, and deploy from."""

import sys
from collections.abc import Iterator
from importlib import resources
from importlib.util import find_spec
from pathlib import Path

from spotwake.errors import SpotwakeError
from spotwake_ops.project import requirements, shared_settings

_FROM_THE_CHECKOUT = [
    "__main__.py",
    "Pulumi.yaml",
    *(f"Pulumi.{stack}.yaml" for stack in ("dev", "prod", "localstack", "sandbox")),
    *(f"policy/{name}" for name in ("PulumiPolicy.yaml", "__main__.py", "rules.py")),
    "policy/requirements.txt",
]
_IGNORED = [".venv", ".sandbox/", "__pycache__/", "connection.json", "Pulumi.pr-*.yaml"]


def write_project(folder: Path, source: str | None = None) -> None:
    """Write the repository, pinned to the spotwake at `source`, or else to this one's origin."""
    if not find_spec("pulumi_azure_native"):
        raise SpotwakeError("A project needs Pulumi's SDKs. Install spotwake's `infra` extra.")
    texts = dict(_templates())
    texts |= shared_settings.share(texts)
    texts[".python-version"] = "{}.{}\n".format(*sys.version_info)
    try:
        if (folder / "README.md").exists():
            texts["README.spotwake.md"] = texts.pop("README.md")
        if taken := [name for name in (*texts, *requirements.FILES) if (folder / name).exists()]:
            raise SpotwakeError(f"{folder} already has {', '.join(taken)}. Choose another folder.")
        files = {name: text.encode() for name, text in texts.items()} | requirements.pinned(source)
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        _ignore(folder / ".gitignore")
        if sys.prefix != sys.base_prefix and not (folder / ".venv").exists():
            # Pulumi.yaml names .venv, and this environment already has all that it needs.
            (folder / ".venv").symlink_to(sys.prefix)
    except OSError as error:
        raise SpotwakeError(f"Cannot write to {folder}: {error.strerror}.") from None


def _templates() -> Iterator[tuple[str, str]]:
    package = Path(str(resources.files("spotwake_ops")))
    template = package / "template"
    # A wheel carries copies of these. An editable install has the originals in the checkout.
    root = template if (template / "Pulumi.yaml").exists() else package.parents[1]
    for name in _FROM_THE_CHECKOUT:
        yield name, (root / name).read_text().replace(" docs/", " spotwake's docs/")
    for name in ("README.md", "Pulumi.pr.yaml"):
        yield name, (template / name).read_text()
    for file in sorted((template / "github").rglob("*.*")):
        yield f".{file.relative_to(template).as_posix()}", file.read_text()


def _ignore(file: Path) -> None:
    lines = file.read_bytes().splitlines() if file.exists() else []
    lines += [line for line in map(str.encode, _IGNORED) if line not in lines]
    file.write_bytes(b"\n".join(lines) + b"\n")
