"""What is restored of generated scripts, each evicted at a seeded moment.

SAVES_SEEDS=0:500 tries more of them.
"""

import itertools
import os
import random
import sys
import tempfile
from pathlib import Path

import pytest

from saves.generator import MISLEADING, PIPED, PLAIN, QUIET_SECONDS, Naming, Script
from saves.playing import Play
from spotwake_trainer.worker.saves import changes, staging
from spotwake_trainer.worker.saves.group import agreement
from spotwake_trainer.worker.saves.instants import chatter, history, pauses
from spotwake_trainer.worker.saves.instants.watcher import SaveWatcher
from spotwake_trainer.worker.saves.listing import Tree

# These have each style of saving, each kind of noise, and one node or two, and are quick to play.
SEEDS = [0, 1, 2, 4, 5, 7, 8, 11, 13, 15, 17, 19, 22, 24, 26, 38, 210, 482]
if bounds := os.environ.get("SAVES_SEEDS"):
    SEEDS = range(*map(int, bounds.split(":")))


def played(seed, folder, words=PLAIN):
    script, chance = Script(seed), random.Random(f"eviction {seed}")
    begins = [n for n, action in enumerate(script.actions) if action[0] == "saving"]
    ends = [n for n, action in enumerate(script.actions) if action[0] == "saved"]
    save = chance.choice([0, 1, 2, 2, 3, 3])
    # Half of the evictions come within a save.
    until = chance.randint(begins[save], chance.choice([ends[save], begins[save + 1]]))
    ending = chance.choice(["lost", "killed", "saves on notice"])
    play = Play(script, Naming(words), Path(tempfile.mkdtemp(dir=folder)))
    return play.run(until, ending), ending


def check(seed, folder):
    play, ending = played(seed, folder)
    script, restored, last = play.script, play.restored(), play.states[-1]
    about = f"{script}, {ending} after {last.saves} saves"
    assert play.piped in (None, PIPED), about
    # At a kill, a node that saves nothing has no time to learn when the other last did. Before the
    # first save, each node stores its logs at times of its own.
    judged = script.writers if ending == "killed" else range(script.nodes)
    judged = judged if last.saves else [0]
    matching = [
        state
        for state in play.states
        if restored and all(state.folders[node] == restored[node] for node in judged)
    ]
    assert matching or not restored, f"no state of the script's was restored: {about}"
    stored = max((state.saves for state in matching), default=0)
    # No rule can know that a first save goes on after a long pause, until a second has begun.
    if script.pause <= QUIET_SECONDS or last.saves > 1:
        is_at_an_end = any(
            each.has_just_saved or not (stored or each.is_saving) for each in matching
        )
        assert is_at_an_end or not restored, f"not the end of a save: {about}"
    assert stored >= last.saves - saves_that_may_be_lost(play, ending), f"too old: {about}"
    return restored


def saves_that_may_be_lost(play, ending):
    script, saves = play.script, play.states[-1].saves
    was_seen = ending != "lost" or not saves or play.at - play.save_ended[-1] > 0.1
    if script.is_marked and script.nodes == 1 and was_seen:
        return 0
    # Whether a script finished the file that it was caught at shows by the save before.
    is_in_doubt = play.was_evicted_in_a_file and saves < 3
    # A node that wrote before the notice may be a save behind one that wrote after it.
    is_in_doubt |= bool(play.was_evicted_in_a_save and script.lag)
    if ending == "saves on notice" and not is_in_doubt:
        return 0
    # Unless the script prints as it trains, short pauses between new files may be those of one
    # save, until they have gone on for 10 s.
    has_short_rests = script.steps * script.step_seconds <= QUIET_SECONDS
    if has_short_rests and script.style in ("numbered", "folders") and not script.prints:
        return 4
    # Only a second save shows that a short pause after the first was a rest.
    return 2 if has_short_rests and saves == 2 else 1


@pytest.mark.parametrize("seed", SEEDS)
def test_the_end_of_a_recent_save_is_restored_whatever_the_files_are_called(seed, tmp_path):
    assert check(seed, tmp_path) == played(seed, tmp_path, MISLEADING)[0].restored()


def ignoring_open_files(patch):
    patch.setattr(changes.ChangeTracker, "is_harmless", lambda *_: True)
    patch.setattr(changes, "open_files", lambda _: {})


def never_waiting(patch):
    patch.setattr(pauses.Pauses, "seconds_to_rest", 0)


def taking_chatter_for_saves(patch):
    patch.setattr(chatter.ChatterFilter, "is_large", lambda *_: True)


def never_copying(patch):
    patch.setattr(staging.Staging, "_copy_what_may_change", lambda *_: {})


def storing_a_folder_that_lacks_its_save(patch):
    patch.setattr(history.History, "has_only_chatter_to_save", lambda _: True)
    patch.setattr(history.History, "lacks_its_save", lambda _: False)


def committing_each_nodes_part_alone(patch):
    patch.setattr(agreement, "_lagging", lambda *_: [])


# The search for each bug begins at a seed that finds it soon.
PLANTED = {
    ignoring_open_files: 0,
    never_waiting: 11,
    taking_chatter_for_saves: 7,
    never_copying: 0,
    storing_a_folder_that_lacks_its_save: 11,
    committing_each_nodes_part_alone: 24,
}


@pytest.mark.parametrize("plant", PLANTED)
def test_a_planted_bug_is_found(plant, tmp_path, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match=r"no state|not the end|too old"):
        for seed in range(PLANTED[plant], PLANTED[plant] + 20):
            check(seed, tmp_path)


def test_the_cost_of_a_save_is_linear_in_the_number_of_files(tmp_path):
    def lines_run(files):
        (folder := tmp_path / f"{files}/saves").mkdir(parents=True)
        saves = SaveWatcher(Tree(folder, folder.parent), folder.parent / "staging")
        saves.start()
        for number in range(files):
            (folder / str(number)).write_text("image")
        (folder / ".spotwake-whole").touch()
        lines = itertools.count()

        def count(*_):
            next(lines)
            return count

        sys.settrace(count)
        try:
            saves.look()
        finally:
            sys.settrace(None)
        assert len(saves.whole_save().capture.files) == files + 1
        return next(lines)

    assert lines_run(1200) < 4.2 * lines_run(300)
