"""This module turns a conda environment's file into a list for pip, to paste into a request."""

import json
import re
from pathlib import Path

import yaml

# The image has these, or they are conda's own.
_NOT_FOR_PIP = re.compile(
    r"_.*|python|python_abi|pip|pytorch(-cuda|-mutex|-gpu|-cpu)?|cpuonly|cuda.*|cudnn|nccl|mkl.*"
    r"|lib(?!rosa).*|blas|ca-certificates|openssl|ncurses|readline|sqlite|tk|xz|zlib|zstd|bzip2"
    r"|(ld_impl|gcc|gxx)_.*|intel-openmp|git|ffmpeg"
)
_ON_PYPI = {"opencv": "opencv-python-headless", "matplotlib-base": "matplotlib"}


def advice_for(file: Path) -> str:
    said = f"{file} is conda's, and a node installs with pip into the image's Python."
    packages: list[str] = []
    try:
        for entry in yaml.load(file.read_bytes(), yaml.BaseLoader)["dependencies"]:
            packages += entry["pip"] if isinstance(entry, dict) else _for_pip(entry)
    except (yaml.YAMLError, KeyError, TypeError):
        return f"{said} Name the output of `pip list --format=freeze` instead."
    if any(package.startswith(("-r", "--requirement")) for package in packages):
        return f"{said} Name a file beside it that has these lines:\n\n" + "\n".join(packages)
    return (
        f"{said} Write this instead, and put any package that only conda has into the queue's "
        f"image:\n\nrequirements: {json.dumps(packages)}"
    )


def _for_pip(entry: str) -> list[str]:
    """Return pip's requirement for conda's `channel::name=version=build` in a list, or else []."""
    name, *rest = re.split(r"(?=[\s=<>!~])", entry.rpartition("::")[2].strip(), maxsplit=1)
    version = "".join(rest).strip()
    # For conda, `=1.26` and ` 1.26` mean any 1.26.x.
    if found := re.fullmatch(r"=?(\d[\w.]*?)(\.?\*)?([=\s].*)?", version):
        version = f"=={found[1]}.*"
    return [] if _NOT_FOR_PIP.fullmatch(name) else [_ON_PYPI.get(name, name) + version]
