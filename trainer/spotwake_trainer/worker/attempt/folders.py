"""This module lays out an attempt's folders and files on the node."""

from pathlib import Path


class Folders:
    """These are an attempt's paths. They share a mount with /tmp, so renames between them work."""

    def __init__(self, scratch: Path) -> None:
        # The root is the same in every attempt, since frameworks put absolute paths in checkpoints.
        # It is hidden, so that a command's `rm -rf /tmp/*` spares it.
        self.root = root = scratch / ".spotwake"
        root.mkdir(exist_ok=True)
        self.work = root / "work"
        self.input = root / "input"
        self.output = root / "output"
        self.checkpoint = root / "checkpoint"
        for folder in (self.work, self.input, self.output, self.checkpoint):
            folder.mkdir(exist_ok=True)
        self.staging = root / "staging"
        self.venv = root / "venv"
        self.held = root / "held-packages"
        self.hook = root / "hook"
        self.sources = root / "sources.json"
        self.script = root / "command"
        self.progress = root / "progress.json"
        self.save_hints = root / "save-hints.json"
        self.log = root / "log"
        self.log.touch()
