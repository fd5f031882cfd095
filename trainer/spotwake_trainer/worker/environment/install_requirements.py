"""This program installs a request's packages. It takes the overlay, a file and a `Mode`."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Literal, cast

from spotwake.errors import SpotwakeError
from spotwake.model.inputs import projects
from spotwake_trainer.protocol import WARNING_PREFIX
from spotwake_trainer.worker.environment import overlay
from spotwake_trainer.worker.environment.pip_lines import PipLines, version_of

Mode = Literal["install", "resolve", "folders"]
"""`resolve` only reports what would be installed, and `folders` only builds the local folders."""

PINS = "pins.txt"
"""In this file of the overlay, the worker can list the versions that pip must install."""
WARNINGS = "warnings.txt"
"""This file of the overlay has the warning for each run that is given these packages."""
REPORT = "report.json"
"""In this file of the overlay, pip lists the archives that it has chosen, once it has resolved."""
NEWS_SECONDS = 30
"""During a long install, pip's latest line is printed this often."""

_NETWORK_TROUBLE = re.compile(
    r"(?i)retrying|connection|timed out|name resolution|HTTP error (429|5\d\d)|too many \d+ error"
)
# These routine lines are hidden if pip succeeds. Its warnings and the versions are shown.
_CHATTER = re.compile(
    r"\s++(?!WARNING|DEPRECATION|ERROR)|$|"
    r"(Collecting|Downloading|Using cached|Requirement already|Looking in|Processing|Obtaining"
    r"|Building wheel|Successfully built|Installing collected|Ignoring|INFO:)"
)


def main(folder: Path, file: Path, mode: Mode = "install") -> int:
    """Run pip in this mode. Return 0, EX_TEMPFAIL if a retry might work, or else EX_DATAERR."""
    lines = PipLines()
    try:
        lines.add_file(file)
    except (OSError, SpotwakeError) as error:
        print(error)
        return os.EX_DATAERR
    if not lines.wanted:
        (folder / REPORT).write_text('{"install": []}')
    if mode == "resolve":
        print("Asking the index whether the stored requirements are current", flush=True)
        dry_run = ["--dry-run", "--report", str(folder / REPORT)]
        code, said = _pip(folder, lines, lines.wanted, dry_run) if lines.wanted else (0, [])
        if code:
            _shown(code, said)
        return 0
    if mode == "install" and (code := _install(folder, lines)):
        return code
    for line, project in lines.folders.items():
        if mode == "folders" or line not in lines.wanted:
            code, said = _pip(folder, lines, [line], ["--no-deps"])
            is_a_project = (project / projects.PROJECT).exists()
            if code and is_a_project and not projects.can_be_built(project):
                print(f"{project} names no build system, so only its dependencies are installed")
            elif code := _shown(code, said):
                return code
    return 0


def _install(folder: Path, lines: PipLines) -> int:
    if torch := version_of("torch"):
        print(f"Keeping the image's torch=={torch}", flush=True)
    # They go into one warning, since `pip freeze` lists over a dozen parts of torch.
    if lines.unmet:
        warning = f"The requirements ask for {'; '.join(lines.unmet)}"
        (folder / WARNINGS).write_text(warning, "utf-8")
        print(f"{WARNING_PREFIX}{warning}", flush=True)
    if not lines.wanted:
        return 0
    print("Installing the requirements", flush=True)
    report = ["--report", str(folder / REPORT)] if can_report() else []
    return _shown(*_pip(folder, lines, lines.wanted, report))


def can_report() -> bool:
    """Return whether the image's pip can say which archives it has chosen, as it does from 22.2."""
    return tuple(map(int, re.findall(r"\d+", version_of("pip") or "")[:2])) >= (22, 2)


def _pip(
    folder: Path, lines: PipLines, wanted: list[str], more: list[str]
) -> tuple[int, list[str]]:
    """Run pip on these lines. In a file, unlike among its arguments, pip fills in ${NAME}."""
    torch = version_of("torch")
    listed, constraints = folder / "requirements.txt", folder / "constraints.txt"
    listed.write_text("\n".join([*lines.options, *wanted]), "utf-8-sig")
    kept = [f"torch=={torch}"] if torch else []
    constraints.write_text("\n".join([*kept, *lines.constraints]), "utf-8-sig")
    (folder / PINS).touch()
    pip = [str(overlay.python_of(folder)), "-m", "pip", "install", "--disable-pip-version-check"]
    options = ["--no-cache-dir", "--no-compile", "--no-input", "--progress-bar", "off", *more]
    options += ["--constraint", str(constraints), "--constraint", str(folder / PINS)]
    return _run([*pip, *options, "--requirement", str(listed)], folder)


def _shown(code: int, said: list[str]) -> int:
    """Print pip's output, shortened on success, and return 0, EX_TEMPFAIL or EX_DATAERR."""
    shown = [line for line in said if code or not _CHATTER.match(line)]
    print("\n".join(shown or ["The image has them all already"]), flush=True)
    if code == 0:
        return 0
    might_pass = code < 0 or any(map(_NETWORK_TROUBLE.search, said))
    return os.EX_TEMPFAIL if might_pass else os.EX_DATAERR


def _run(pip: list[str], folder: Path) -> tuple[int, list[str]]:
    """Return pip's exit code and lines. Meanwhile, print its latest line now and then."""
    log, shown = folder / "pip.log", list[str]()

    def lines() -> list[str]:
        return log.read_text("utf-8", "replace").splitlines()

    with log.open("wb") as file, subprocess.Popen(pip, stdout=file, stderr=file) as process:
        while True:
            try:
                return process.wait(NEWS_SECONDS), lines()
            except subprocess.TimeoutExpired:
                if (last := lines()[-1:]) != shown:
                    print(f"Still installing: {(shown := last)[0].strip()}", flush=True)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), cast("Mode", sys.argv[3])))
