"""Telling from a file's name or its first bytes what it is for, and whether it is whole."""

import json
import os
import re
import struct
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from spotwake_trainer.worker.saves.listing import Listing

_TABLE = r"\.(csv|tsv|jsonl|ndjson)$|(metric|hist|result|progress)[^/]*\.txt$"
_LOG = re.compile(rf"(?i){_TABLE}|\.(log|out|err|wandb)$|tfevents|log[^/]*\.txt$|(^|/)wandb/")
_MEDIA = re.compile(r"(?i)\.(png|jpe?g|gif|svg|webp|pdf|html|wav|mp3|mp4|lock)$")
_SETTINGS = re.compile(
    r"(?i)(^|[/_.-])(args|config|cfg|h?params|opts?|options|settings|flags)\.(json|ya?ml|txt|toml)$"
    r"|\.(py|sh|md)$"
)
_WEIGHTS = re.compile(
    r"(?i)\.(pth?|ckpt|bin|safetensors|pkl|pickle|np[yz]|h5|keras|tar|distcp|joblib|msgpack)$"
)
_TEMPORARY = re.compile(
    r"(?i)(^|[/._-])(te?mp|partial|incomplete)([/._-]|$)|(^|/)tmp\w{8}$|\.part$"
)
_BEST = re.compile(r"(?i)(^|[/._-])best([/._-]|$)")


def is_log(name: str) -> bool:
    """Whether the file is appended to as training goes, and so is whole at any length."""
    return bool(_LOG.search(name)) and not is_weights(name)


def is_table(name: str) -> bool:
    """Whether the file is a log whose rows the user will count on."""
    return bool(re.search(_TABLE, name, re.IGNORECASE))


def is_side_file(name: str) -> bool:
    """Whether the file is a picture or a copy of the settings, which nobody resumes from."""
    return bool(_MEDIA.search(name) or _SETTINGS.search(name))


def may_be_a_report(name: str) -> bool:
    return name.endswith((".json", ".txt", ".yaml", ".yml"))


def has_more_lines(path: Path, earlier_length: int) -> bool:
    """Whether text that has grown still has a line's end where it used to end."""
    return length_of_whole_rows(path, earlier_length) == earlier_length and is_text(path)


def is_weights(name: str) -> bool:
    return bool(_WEIGHTS.search(name))


def is_temporary(name: str) -> bool:
    return bool(_TEMPORARY.search(name))


def is_best(name: str) -> bool:
    """Whether the file is written only with those saves that beat all earlier ones."""
    return bool(_BEST.search(name))


def is_text(path: Path) -> bool:
    with suppress(OSError), _peek(path) as file:
        return b"\0" not in file.read(4096)
    return False


def is_whole(path: Path) -> bool | None:
    """Check the end of a `torch.save`, NumPy, safetensors or JSON file. None means unknown."""
    with suppress(OSError, ValueError, RecursionError, struct.error), _peek(path) as file:
        size, start = path.stat().st_size, file.read(8)
        if start.startswith(b"PK\x03\x04"):
            return zipfile.is_zipfile(file)
        if path.suffix == ".safetensors":
            (length,) = struct.unpack("<Q", start)
            header = json.loads(file.read(min(length, size)))
            ends = [
                tensor["data_offsets"][1] for tensor in header.values() if "data_offsets" in tensor
            ]
            return bool(size == 8 + length + max(ends, default=0))
        if path.suffix == ".json" and size < 16 * 1024**2:
            return isinstance(json.loads(start + file.read()), dict | list) or None
    return None


def marked_by_a_framework(entries: Listing, changed: Iterable[str]) -> bool | None:
    """Whether a framework says that the save is whole, by the file that it writes last."""
    verdict = None
    for name in changed:
        folder, _, file = name.rpartition("/")
        if file.endswith(".distcp"):  # torch.distributed.checkpoint, which may be only a part
            mark = entries.get(f"{folder}/.metadata".lstrip("/"))
            if not mark or mark.modified_ns < entries[name].modified_ns:
                return False
        elif file == "training_args.bin" and re.search(r"(^|/)checkpoint-\d+$", folder):  # Trainer
            if f"{folder}/trainer_state.json" not in entries:
                return False
            verdict = True
    return verdict


def length_of_whole_rows(path: Path, length: int) -> int:
    """Return the length, less any row that is cut off at its end."""
    with suppress(OSError), _peek(path) as file:
        start = file.seek(max(0, length - 1024**2))
        return start + file.read(length - start).rfind(b"\n") + 1
    return length


def _peek(path: Path) -> BinaryIO:
    """Open a file and leave its access time alone, which tells whether the command has read it."""
    return os.fdopen(os.open(path, os.O_RDONLY | os.O_NOATIME), "rb")
