"""Installs a request's packages into its overlay. Arguments: the overlay, and then pip's."""

import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from spotwake.model.inputs import requirements
from spotwake_trainer.protocol import WARNING_PREFIX
from spotwake_trainer.worker.environment import overlay

PINS = "pins.txt"
"""The file in the overlay in which the worker can list the versions that pip must install."""
WARNINGS = "warnings.txt"
"""The file in the overlay with the warning for each run that is given these packages."""

# These are built for one torch, and torch for the image's CUDA, which suits the node's driver.
_BUILT_WITH_TORCH = re.compile(r"torch|torchvision|torchaudio|triton|nvidia-.*-cu\d+")
_NETWORK_TROUBLE = re.compile(
    r"(?i)retrying|connection|timed out|name resolution|HTTP error (429|5\d\d)|too many \d+ error"
)
# What pip says of an installation that goes well. Its warnings and the versions are kept.
_CHATTER = re.compile(
    r"\s++(?!WARNING|DEPRECATION|ERROR)|$|"
    r"(Collecting|Downloading|Using cached|Requirement already|Looking in|Processing|Obtaining"
    r"|Building wheel|Successfully built|Installing collected|Ignoring|INFO:)"
)
_NEWS_SECONDS = 30


def main(folder: Path, wanted: list[str]) -> int:
    """Return 0, EX_TEMPFAIL if another try might work, or else EX_DATAERR."""
    constraints = folder / "constraints.txt"
    constraints.touch()
    (folder / PINS).touch()
    if torch := _version_of("torch"):
        constraints.write_text(f"torch=={torch}\n")
        print(f"Keeping the image's torch=={torch}", flush=True)
        unmet: list[str] = []
        if wanted[0] == "--":
            wanted = [line for line in wanted if not _comes_with_the_image(line, unmet)]
        else:
            wanted = [wanted[0], str(_adapted_file(Path(wanted[1]), folder, unmet))]
        # They go into one warning, since `pip freeze` lists over a dozen parts of torch.
        if unmet:
            warning = f"The requirements ask for {'; '.join(unmet)}"
            (folder / WARNINGS).write_text(warning, "utf-8")
            print(f"{WARNING_PREFIX}{warning}", flush=True)
    if wanted == ["--"]:
        return 0
    pip = [str(overlay.python_of(folder)), "-m", "pip", "install", "--disable-pip-version-check"]
    options = ["--no-cache-dir", "--no-compile", "--no-input", "--progress-bar", "off"]
    options += ["--constraint", str(constraints), "--constraint", str(folder / PINS)]
    print("Installing the requirements", flush=True)
    code, lines = _run([*pip, *options, *wanted], folder)
    shown = [line for line in lines if code or not _CHATTER.match(line)]
    print("\n".join(shown or ["The image has them all already"]), flush=True)
    if code == 0:
        return 0
    might_pass = code < 0 or any(map(_NETWORK_TROUBLE.search, lines))
    return os.EX_TEMPFAIL if might_pass else os.EX_DATAERR


def _run(pip: list[str], folder: Path) -> tuple[int, list[str]]:
    """Return pip's exit code and lines. Meanwhile, print its latest line now and then."""
    log, shown = folder / "pip.log", list[str]()

    def lines() -> list[str]:
        return log.read_text("utf-8", "replace").splitlines()

    with log.open("wb") as file, subprocess.Popen(pip, stdout=file, stderr=file) as process:
        while True:
            try:
                return process.wait(_NEWS_SECONDS), lines()
            except subprocess.TimeoutExpired:
                if (last := lines()[-1:]) != shown:
                    print(f"Still installing: {(shown := last)[0].strip()}", flush=True)


def _adapted_file(file: Path, folder: Path, unmet: list[str]) -> Path:
    """Return a copy of the file, and of those it names, that goes with the image's torch."""
    lines = []
    for _, line in requirements.lines_of(file):
        if included := requirements.included_by(line):
            adapted = _adapted_file(file.parent / included[1], folder, unmet)
            lines.append(f"{included[0]} {adapted}")
        else:
            lines.append("" if _comes_with_the_image(line, unmet) else line)
    copy = folder / f"requirements-{len(list(folder.glob('requirements-*')))}.txt"
    copy.write_text("\n".join(lines), "utf-8")
    return copy


def _comes_with_the_image(line: str, unmet: list[str]) -> bool:
    """Return whether the image's package replaces the line. `unmet` gains a note if they differ."""
    name = requirements.package_in(line) or ""
    if not (_BUILT_WITH_TORCH.fullmatch(name) and (have := _version_of(name))):
        return False
    asked = requirements.without_options(line)
    is_any = asked.lower() == name or "${" in asked
    if not (is_any or _is_satisfied(asked, have)):
        note = f"{asked}, and the image's {have} is used"
        # A long warning is cut short in the record, so torch itself comes first.
        unmet.insert(0 if name.startswith("torch") else len(unmet), note)
    return True


def _is_satisfied(asked: str, version: str) -> bool:
    # The image need not have `packaging`, but its pip does.
    from pip._vendor.packaging.requirements import Requirement

    wanted = Requirement(asked)
    return not wanted.url and wanted.specifier.contains(version, prereleases=True)


def _version_of(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
