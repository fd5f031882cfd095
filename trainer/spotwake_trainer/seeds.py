"""This module seeds the generators that a script leaves unseeded, alike in each attempt.

Where Python, NumPy or PyTorch would ask the operating system for a seed, they get a digest of the
run's seed, the process, the function that asks, and how often that function has asked.

A script that saves by itself does not restore its generators, and would draw the same samples again
after each eviction. So every attempt has other seeds, until the helper or `resume: auto` keeps the
attempt's seed beside a save. A run that starts from that save then has the same seeds too.

The hook imports this module into any Python of the command, so it needs only the standard library.
"""

from __future__ import annotations

import fcntl
import functools
import hashlib
import json
import os
import sys
import threading
import time
from pathlib import Path
from types import FrameType
from typing import Any

KEPT_NAME = ".spotwake-seed"
"""This file in the checkpoint folder has the seed under which the saves were made."""


class _Process:
    """A _Process holds what makes this process's seeds differ from those of any other."""

    def __init__(self, words: list[str]) -> None:
        setting = os.environ.get
        self.kept_file = Path(os.environ["SPOTWAKE_CHECKPOINT_DIR"], KEPT_NAME)
        self.turns_file = Path(os.environ["SPOTWAKE_PROGRESS_FILE"]).with_name("programs")
        kept = json.loads(self.kept_file.read_text()) if self.kept_file.exists() else {}
        self.seed = kept.get("seed", f"{setting('SPOTWAKE_SEED')} {setting('SPOTWAKE_ATTEMPT')}")
        self.earlier_turns: dict[str, str] = kept.get("turns", {})
        self.name = f"{self.seed} {setting('SPOTWAKE_NODE_RANK')} {self._take_a_turn(words)}"
        self.counts: dict[str, int] = {}
        self.lock = threading.RLock()
        self.torchs_seed: int | None = None

    def _take_a_turn(self, words: list[str]) -> str:
        """Return a name that tells this process from the node's others of the same program.

        Arguments can hold the time, so processes are numbered in the order in which they start.
        That order can change, so a command line that an earlier attempt ran keeps its number.
        """
        program = _digest(f"{Path(words[0]).name} {os.environ.get('LOCAL_RANK', 0)}")[:12]
        command = _digest(repr(words))[:12]
        with self.turns_file.open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            taken = {line.split()[0] for line in file if line.startswith(program)}
            earlier = (
                turn
                for turn, its_command in self.earlier_turns.items()
                if turn.startswith(program) and its_command == command and turn not in taken
            )
            last = max((int(turn.partition("-")[2]) for turn in taken), default=0)
            turn = next(earlier, f"{program}-{last + 1}")
            file.write(f"{turn} {command}\n")
        return turn

    def next_seed(self, place: str, bits: int) -> int:
        with self.lock:
            self.counts[place] = count = self.counts.get(place, 0) + 1
        return int(_digest(f"{self.name} {place} {count}"), 16) % (1 << bits)

    def before_a_fork(self) -> None:
        self._childs_name = str(self.next_seed("fork", 128))

    def in_the_fork(self) -> None:
        self.name, self.counts, self.lock = self._childs_name, {}, threading.RLock()
        if "random" in sys.modules:  # Python has just seeded it anew, as it does in every fork
            sys.modules["random"].seed(self.next_seed("random", 128))


_process: _Process | None = None
_began = time.time()


def take_over(module: str, words: list[str]) -> None:
    """Seed the generators of a module that has just been imported.

    `words` has this process's program and its arguments.
    """
    global _process
    if _process is None:
        _process = _Process(words)
        os.register_at_fork(before=_process.before_a_fork, after_in_child=_process.in_the_fork)
    seed = {"random": _seed_python, "numpy.random": _seed_numpy, "torch": _seed_torch}[module]
    seed(sys.modules[module], _process)


def are_repeatable() -> bool:
    """Return whether the generators draw the same numbers when this process runs again.

    They do not without the hook, or if the script takes PyTorch's seed from the clock.
    """
    if not (_process and "torch" in sys.modules):
        return _process is not None
    return not is_from_the_clock(sys.modules["torch"].initial_seed())


def is_from_the_clock(number: Any) -> bool:
    """Return whether this is a Unix time, in any usual unit, of the recent past.

    That reaches from an hour before this process began until now.
    """
    times = (number / 1000**power for power in range(4))
    return 0 < number < 2**64 and any(_began - 3600 <= each <= time.time() + 1 for each in times)


def is_ours(seed: int) -> bool:
    """Return whether PyTorch has this seed from the hook, which gives each process another."""
    return bool(_process and seed == _process.torchs_seed)


def counts() -> dict[str, int]:
    """Return how many seeds each function has had, which is part of the generators' state."""
    return dict(_process.counts) if _process else {}


def set_counts(saved: dict[str, int]) -> None:
    if _process:
        _process.counts = dict(saved)


@functools.lru_cache(maxsize=None)  # noqa: UP033 (for Python 3.8)
def keep() -> None:
    """Have later attempts use this attempt's seeds. Rank 0 calls this before it writes a save."""
    if not _process:
        return
    turns = dict(line.split() for line in _process.turns_file.read_text().splitlines())
    partial = _process.kept_file.with_name(f"{KEPT_NAME}-{os.getpid()}.spotwake-partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    kept = {"seed": _process.seed, "turns": {**_process.earlier_turns, **turns}}
    partial.write_text(json.dumps(kept))
    partial.replace(_process.kept_file)


def _seed_python(random: Any, process: _Process) -> None:
    usual = random.Random.seed

    @functools.wraps(usual)
    def seed(self: Any, a: Any = None, version: int = 2) -> None:
        # The names of temporary files should not repeat those of an earlier attempt.
        if a is None and not (place := _caller()).startswith("tempfile "):
            a = process.next_seed(place, 128)
        usual(self, a, version)

    random.Random.seed = seed
    random.seed = random._inst.seed
    random.seed(process.next_seed("random", 128))


def _seed_numpy(random: Any, process: _Process) -> None:
    # Every generator without a seed gets one from this function, through SeedSequence.
    random.bit_generator.randbits = lambda bits: process.next_seed(_caller(), bits)
    random.seed(process.next_seed("numpy", 32))


def _seed_torch(torch: Any, process: _Process) -> None:
    @functools.wraps(torch.seed)
    def seed() -> int:
        torch.manual_seed(number := process.next_seed(_caller(), 63))
        return number

    torch.seed = torch.random.seed = seed
    # `torch.manual_seed` would import the compiler, which takes a second.
    torch.default_generator.manual_seed(number := process.next_seed("torch", 63))
    torch.cuda.manual_seed_all(number)
    process.torchs_seed = number


def _caller() -> str:
    """Name the function that asks for a seed, so that a skipped step shifts no other's seeds."""
    frame: FrameType = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") == "random":
        frame = frame.f_back
    return f"{frame.f_globals.get('__name__')} {frame.f_code.co_name}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
