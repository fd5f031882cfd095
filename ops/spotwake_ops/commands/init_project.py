"""`spotwake init` writes a Pulumi project from the repository's own program and stack files."""

import sys
from importlib import resources
from importlib.util import find_spec
from pathlib import Path

from spotwake.errors import SpotwakeError

_FILES = ["__main__.py", "Pulumi.yaml"]
_FILES += [f"Pulumi.{stack}.yaml" for stack in ("dev", "prod", "localstack", "sandbox")]


def write_project(folder: Path) -> None:
    if not find_spec("pulumi_azure_native"):
        raise SpotwakeError("A project needs Pulumi's SDKs. Install spotwake's `infra` extra.")
    # A wheel carries copies. An editable install has the originals in the checkout.
    package = Path(str(resources.files("spotwake_ops")))
    source = package / "template" if (package / "template").exists() else package.parents[1]
    texts = {name: (source / name).read_text() for name in _FILES}
    try:
        if taken := [name for name in texts if (folder / name).exists()]:
            raise SpotwakeError(f"{folder} already has {', '.join(taken)}. Choose another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / ".gitignore").exists():
            texts[".gitignore"] = ".venv\n.sandbox/\n__pycache__/\n"
        if sys.prefix == sys.base_prefix:
            texts["Pulumi.yaml"] = texts["Pulumi.yaml"].replace("    virtualenv: .venv\n", "")
        elif not (folder / ".venv").exists():
            # Pulumi.yaml names .venv, so it stays the same on a colleague's machine.
            (folder / ".venv").symlink_to(sys.prefix)
        for name, text in texts.items():
            (folder / name).write_text(text)
    except OSError as error:
        raise SpotwakeError(f"Cannot write to {folder}: {error.strerror}.") from None
