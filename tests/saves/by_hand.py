"""The actions of a script that a test spells out, and what is restored after them."""

from types import SimpleNamespace

from saves.generator import MISLEADING, Naming
from saves.playing import Play


def do(*action):
    return ("do", 0, *action)


def weights(name, save):
    return do("write", name, f"{save}" * 9000)


def restored_after(actions, ending, folder, on_notice=()):
    """Return each restored file's text, of which the weights' is cut to their save's number."""
    last = [("saving", 0), *on_notice, ("saved", 0)]
    script = SimpleNamespace(nodes=1, noise=[], actions=[*actions, *last])
    (files,) = Play(script, Naming(MISLEADING), folder).run(len(actions), ending).restored() or [{}]
    return {name: (data if len(data) < 99 else data[:1]).decode() for name, data in files.items()}
