"""This module refuses torchrun options with which a run's nodes would hang, or each train alone.

torchrun reports none of these at once. The worker gives it the number of nodes, their ranks and
their address in `PET_*` variables, and a flag in the command silently overrides those.
"""

import logging
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import PurePosixPath
from string import Template

from spotwake.errors import SpotwakeError
from spotwake.model.request import Request
from spotwake.validation import shortened

log = logging.getLogger(__name__)

_LAUNCHER = re.compile(r"torchrun|(-m)?torch\.distributed\.(run|launch)")
_SWITCHES = ("standalone", "m", "module", "no-python", "run-path", "use-env", "virtual-local-rank")
_CHECKED = (
    "standalone",
    "nnodes",
    "node-rank",
    "master-addr",
    "rdzv-endpoint",
    "rdzv-backend",
    "nproc-per-node",
)
_LOOPBACK = re.compile(r"(?i)(localhost|127\.[\d.]+|0\.0\.0\.0|\[::1?\])?(:\S*)?")
_MAY_JOIN_THE_NODES = re.compile(r"\.sh\b|\bmake\b|torchrun|PET_|NODE_RANK|MASTER_ADDR")
_UNKNOWN = "$?"
_REMEDY = "Remove it: spotwake gives torchrun the nodes, their ranks and the address."


def check(requests: Sequence[Request], gpus: int) -> None:
    warnings = dict.fromkeys(_check(request, gpus) for request in requests)
    for warning in filter(None, warnings):
        log.warning("%s", warning)


def _check(request: Request, gpus: int) -> str | None:
    """Raise SpotwakeError for a mistake, and return the text of a warning if there is one."""
    launches, nodes = list(_launches(request)), request.nodes
    if nodes == 1:
        _refuse_if_all([_mistake_on_one_node(options, len(launches)) for options in launches])
        if gpus > 1 and launches and not any("nproc-per-node" in each for each in launches):
            return (
                f"torchrun starts one process, and the run has {gpus} GPUs. Give it "
                f"`--nproc-per-node {gpus}` for a rank on each."
            )
        return None
    joining = [
        each for each in launches if not (_is_standalone(each) and _node_counts(each) == {1})
    ]
    for options in joining:
        _refuse_a_dynamic_rendezvous(options, nodes)
    _refuse_if_all([_mistake_on_several_nodes(options, nodes, len(joining)) for options in joining])
    is_unclear = not launches and _MAY_JOIN_THE_NODES.search(str(request.command))
    if joining or is_unclear or not request.command:
        return None
    return (
        f"The command has no torchrun that joins its {nodes} nodes, as `torchrun train.py` would. "
        f"Each works alone unless the script joins them, as Lightning does with "
        f"`num_nodes={nodes}`."
    )


def _refuse_if_all(mistakes: Sequence[str | None]) -> None:
    """Raise if every torchrun in the command has a mistake. `mistakes` has one or None for each.

    If one is right, the others may prepare data, evaluate, or be meant for one node only.
    """
    if mistakes and all(mistakes):
        raise SpotwakeError(f"command: {mistakes[0]}")


def _refuse_a_dynamic_rendezvous(options: Mapping[str, str], nodes: int) -> None:
    """For a run of several nodes, refuse `--standalone` and any rendezvous backend but `static`.

    They hang or fail whatever else the command launches. A torchrun with `--nnodes 1` is allowed,
    and so is `--standalone` with an `--nnodes` that only the shell can work out.
    """
    known = _known(options)
    if _node_counts(options) == {1}:
        return
    if _is_standalone(options):
        if "nnodes" in known or "nnodes" not in options:
            raise SpotwakeError(
                "command: with `--standalone`, each node listens on its own loopback address, so "
                f"the nodes never meet. Remove it to train on all {nodes} together, or give it "
                "`--nnodes 1` for a step that each does alone."
            )
    elif known.get("rdzv-backend", "static") != "static":
        raise SpotwakeError(
            f"command: {_shown(known, 'rdzv-backend')} ignores the nodes' numbers, and hands out "
            "host names that other pods cannot resolve. Drop the `--rdzv` flags: spotwake gives "
            "torchrun the nodes, their ranks and the address."
        )


def _mistake_on_one_node(options: Mapping[str, str], launches: int) -> str | None:
    has_peers = launches > 1 or options.keys() & {"master-addr", "rdzv-endpoint"}
    if (least := min(_node_counts(options), default=1)) <= 1 or has_peers:
        return None
    remedy = f"Write `nodes: {least}` in the request instead."
    return f"{_shown(options, 'nnodes')} would wait for nodes that the run does not have. {remedy}"


def _mistake_on_several_nodes(options: Mapping[str, str], nodes: int, launches: int) -> str | None:
    known = _known(options)
    if _node_counts(options) - {nodes}:
        return f"{_shown(known, 'nnodes')} contradicts `nodes: {nodes}`. {_REMEDY}"
    if "node-rank" in known and launches == 1:
        return f"{_shown(known, 'node-rank')} would give all {nodes} nodes the same rank. {_REMEDY}"
    for name in ("rdzv-endpoint", "master-addr"):
        if known.get(name) and _LOOPBACK.fullmatch(known[name]):
            shown = _shown(known, name)
            return f"{shown} leads each node to itself, so they would never meet. {_REMEDY}"
    return None


def _known(options: Mapping[str, str]) -> dict[str, str]:
    """Return the options whose values need no shell expansion, since only those can be judged."""
    return {name: value for name, value in options.items() if not re.search(r"[$`]", value)}


def _shown(options: Mapping[str, str], name: str) -> str:
    return f"`--{name} {shortened(options[name])}`"


def _node_counts(options: Mapping[str, str]) -> set[int]:
    counts = _known(options).get("nnodes", "").split(":")
    return {int(count) for count in counts if re.fullmatch(r"\d{1,9}", count)}


def _is_standalone(options: Mapping[str, str]) -> bool:
    return _known(options).get("standalone", "0") != "0"


def _launches(request: Request) -> Iterator[dict[str, str]]:
    """Yield the options of each torchrun in the command."""
    command = request.command or []
    assigned = dict.fromkeys(re.findall(r"(PET_\w+)=", str(command)), _UNKNOWN)
    inherited = {
        name.removeprefix("PET_").lower().replace("_", "-"): value
        for name, value in (request.env | assigned).items()
        if name.startswith("PET_")
    }
    for line in _lines(command):
        words = _words(line) if "torch" in line else []
        for place, word in enumerate(words if len(words) > 1 else []):
            if _LAUNCHER.fullmatch(PurePosixPath(word).name):
                rest = (Template(each).safe_substitute(request.env) for each in words[place + 1 :])
                yield inherited | _options(rest)


def _lines(command: str | Sequence[str]) -> list[str]:
    if isinstance(command, str):
        return [command]
    for_a_shell = [word for flag, word in pairwise(command) if re.fullmatch(r"-[a-z]*c", flag)]
    return [shlex.join(command), *for_a_shell]


def _words(line: str) -> list[str]:
    line = re.sub(r"\$\([^()]*\)|`[^`]*`", _UNKNOWN, line.replace("\\\n", " "))
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|<>")
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:  # such as an apostrophe in a here-document
        return []


def _options(words: Iterator[str]) -> dict[str, str]:
    """Parse torchrun's options, up to the script's name. Those after it belong to the script."""
    options: dict[str, str] = {}
    for word in words:
        if not word.startswith("-"):
            # A variable in the script's place may hold more options.
            unknown = dict.fromkeys(("rdzv-endpoint", "nproc-per-node"), _UNKNOWN)
            return unknown | options if "$" in word else options
        typed, has_value, value = word.lstrip("-").partition("=")
        typed = typed.replace("_", "-")
        # torchrun takes any unambiguous beginning of an option's name.
        meant = [name for name in _CHECKED if name.startswith(typed) and len(typed) > 2]
        name = meant[0] if meant else typed
        options[name] = value if has_value else "1" if name in _SWITCHES else next(words, "")
    return options
