"""A script is played on real files by real processes, while the workers' clock is simulated.

So a test takes no longer than its work, and has the same outcome on a busy machine.
"""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from spotwake.azure.retry import NO_RETRY
from spotwake.model.group import seats
from spotwake.model.lanes import tickets
from spotwake.model.run import Ending, now
from spotwake.storage.snapshots import snapshots
from spotwake_trainer.worker.claim import Claim
from spotwake_trainer.worker.saves import changes, open_files, staging
from spotwake_trainer.worker.saves.group.offers import Offers
from spotwake_trainer.worker.saves.instants import history, rests, watcher
from spotwake_trainer.worker.saves.listing import Tree
from spotwake_trainer.worker.saves.publish import Publisher
from support.memory_blobs import runs_with_one
from support.seating import a_seat

LOOK_SECONDS = 0.1
PATHS = {"rename": 2, "hard_link": 2, "link": 2}


@dataclass
class State:
    """This is what each node's folder held at one time, and how far the script had got."""

    folders: list
    saves: int
    is_saving: bool
    has_just_saved: bool


class Node:
    def __init__(self, folder, runs, number):
        (folder / "saves").mkdir(parents=True)
        self.folder = folder / "saves"
        self.process = subprocess.Popen(
            [sys.executable, "-IS", Path(__file__).parent / "scripts/puppet.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.claim = Claim(runs, runs.read("run"), f"run-{number}")
        self.saves = watcher.SaveWatcher(Tree(self.folder, folder / "work"), folder / "staging")
        self.saves.start()
        self.offers = Offers(self.claim, self.saves)
        self.publisher = Publisher(self.claim, self.saves, self.offers)

    def do(self, *action):
        print(json.dumps(action), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def end(self):
        self.process.kill()
        self.process.communicate()


class Play:
    """This plays a script until it is evicted, and keeps every state that its folders have had."""

    def __init__(self, script, naming, folder):
        self.script, self.naming, self.folder = script, naming, folder
        self.at, self.looks, self.nodes = 1e9, 0, []
        self.saves, self.is_saving, self.has_just_saved = 0, False, False
        self.states, self.save_ended, self.piped = [], [], None
        self.was_evicted_in_a_file = self.was_evicted_in_a_save = self.has_printed = False
        self.runs = runs_with_one(nodes=script.nodes)

    def run(self, until, ending):
        """Play `until` so many actions. The `ending` is "lost", "killed" or "saves on notice"."""
        with ExitStack() as stack:
            self._simulate_the_clock(stack)
            self.runs.update("run", self._seat_the_workers)
            for number in range(self.script.nodes):
                self.nodes.append(Node(self.folder / str(number), self.runs, number))
                stack.callback(self.nodes[-1].end)
            self._record()
            until += self.script.actions[until][0] == "saved"
            for action in self.script.actions[:until]:
                self._act(*action)
            if "pipe" in self.script.noise and self.states[-1].folders[0]:
                self.piped = self._drain()
            if ending != "lost":
                self._evict(self.script.actions[until:], ending)
        return self

    def restored(self):
        """Return what each node has stored in the newest checkpoint, or None if there is none."""
        if not (checkpoints := self.runs.read("run").checkpoints):
            return None
        folders = []
        for number in range(self.script.nodes):
            (folder := self.folder / f"restored-{number}").mkdir(exist_ok=True)
            if part := checkpoints[-1].parts.get(number):
                manifest = snapshots.read_manifest(self.runs.blobs, part)
                snapshots.assemble(self.runs.blobs, manifest, folder, on_a_node=True)
            folders.append(self._content(folder))
        return folders

    def _simulate_the_clock(self, stack):
        def sleep(seconds):
            self.at += seconds

        clock = SimpleNamespace(time=lambda: self.at, sleep=sleep, thread_time=lambda: 0)
        clock.monotonic, clock.time_ns = clock.time, lambda: self.at * 1e9
        for module in (changes, history, rests, staging, watcher):
            stack.enter_context(mock.patch.object(module, "time", clock))

        def puppets():
            return [node.process.pid for node in self.nodes if node.process.returncode is None]

        stack.enter_context(mock.patch.object(open_files, "descendants", puppets))

    def _seat_the_workers(self, run):
        if run.is_gang:
            tickets.note_a_message(run, "main", tickets.next_message(run, "main"), now())
        for number in range(self.script.nodes):
            seats.take(run, a_seat(number), {}, now())

    def _act(self, kind, *details):
        if kind == "wait":
            for _ in range(round(details[0] / LOOK_SECONDS)):
                self._look()
        elif kind == "look":
            self._look(after=0)
        elif kind == "wait unwatched":
            self.at += details[0]
        elif kind == "do":
            self._do(*details)
        elif kind == "print":
            self.has_printed = True
        else:
            self.is_saving, self.has_just_saved = kind == "saving", kind == "saved"
            self.saves += kind == "saved"
            self.save_ended += [self.at] * (kind == "saved")
            self._record()

    def _do(self, number, action, *arguments):
        node, count = self.nodes[number], PATHS.get(action, 1)
        paths = [str(node.folder / self.naming(path)) for path in arguments[:count]]
        self.at += 0.001
        node.do(action, *paths, *arguments[count:])
        if action in ("write", "begin", "more", "close", "insert", "link"):
            os.utime(paths[0], (self.at, self.at), follow_symlinks=False)
        self.has_just_saved = False
        self._record()

    def _look(self, after=LOOK_SECONDS):
        self.at += after
        self.looks += 1
        has_printed, self.has_printed = self.has_printed, False
        for node in self.nodes:
            node.saves.look()
            node.offers.alive_at = self.at  # no node hangs
            if has_printed:
                node.saves.note_a_print()
            if save := node.offers.next_save():
                node.publisher.publish(save, NO_RETRY)
            if len(self.nodes) > 1 and self.looks % 10 == 0:
                node.claim.write()

    def _drain(self):
        path = self.nodes[0].folder / self.naming("pipe")
        return self.nodes[0].do("drain", str(path)) if path.exists() else None

    def _evict(self, rest, ending):
        in_order = ending == "saves on notice"
        for node in self.nodes:
            self.at += 0.001
            with node.saves.interrupting():
                node.claim.announce(Ending("evicted", at=datetime.fromtimestamp(self.at, UTC)))
        self.was_evicted_in_a_file = any(node.saves.changes.half_written for node in self.nodes)
        self.was_evicted_in_a_save = self.is_saving
        if in_order:
            begins = 0 if self.is_saving else [each[0] for each in rest].index("saving")
            for action in rest[begins:]:
                self._act(*action)
                if action[0] == "saved":
                    break
        for node in self.nodes:
            node.end()
            node.saves.note_the_exit()
        for node in self.nodes:
            if save := node.saves.last_save(in_order=in_order, perhaps_in_order=not in_order):
                node.publisher.publish(save, NO_RETRY)
            node.offers.command_ended = "in order"
        for node in self.nodes * 2:
            node.claim.write()

    def _record(self):
        folders = [self._content(node.folder) for node in self.nodes]
        self.states.append(State(folders, self.saves, self.is_saving, self.has_just_saved))

    def _content(self, folder):
        """Return the files and links under the script's own numbers for them."""
        numbers = {name: part for part, name in self.naming.names.items()}

        def walk(path, prefix):
            for entry in os.scandir(path):
                name = prefix + numbers.get(entry.name, entry.name)
                if entry.is_symlink():
                    yield name, numbers[Path(entry).readlink().name]
                elif entry.is_dir():
                    yield from walk(entry, f"{name}/")
                elif entry.is_file():
                    yield name, Path(entry).read_bytes()

        return dict(walk(folder, ""))
