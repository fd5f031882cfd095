"""`python -m` this, with a folder and pip's arguments: a request's packages, over the image's."""

import site
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path


def packages_in(folder: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))


def main(folder: Path, wanted: list[str]) -> int:
    venv.create(folder, symlinks=True)
    # Not --system-site-packages: the image's Python can itself be a virtual environment.
    lines = [f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages()]
    (packages_in(folder) / "image.pth").write_text("".join(lines))
    constraints = folder / "constraints.txt"
    try:
        constraints.write_text(f"torch=={metadata.version('torch')}\n")
        print(f"Keeping the image's {constraints.read_text().strip()}", flush=True)
    except metadata.PackageNotFoundError:
        constraints.touch()
    pip = [str(folder / "bin/python"), "-m", "pip", "install", "--disable-pip-version-check"]
    options = ["--no-cache-dir", "--no-compile", "--no-input", "--progress-bar", "off"]
    return subprocess.call([*pip, *options, "--constraint", str(constraints), *wanted])


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
