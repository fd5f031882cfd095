"""Installs a request's packages into its overlay. Arguments: the overlay, and then pip's."""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

from spotwake_trainer.worker.prepare import overlay


def main(folder: Path, wanted: list[str]) -> int:
    constraints = folder / "constraints.txt"
    try:
        constraints.write_text(f"torch=={metadata.version('torch')}\n")
        print(f"Keeping the image's {constraints.read_text().strip()}", flush=True)
    except metadata.PackageNotFoundError:
        constraints.touch()
    pip = [str(overlay.python_of(folder)), "-m", "pip", "install", "--disable-pip-version-check"]
    options = ["--no-cache-dir", "--no-compile", "--no-input", "--progress-bar", "off"]
    return subprocess.call([*pip, *options, "--constraint", str(constraints), *wanted])


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
