"""A process that does to files whatever each line of its input says, and then answers."""

import json
import mmap
import os
import shutil
import sqlite3
import subprocess
import sys

held = {}


def write(path, text, mode="w"):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, mode) as file:
        file.write(text)


def begin(path, text, mode="w"):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    held[path] = open(path, mode)  # noqa: SIM115
    more(path, text)


def begin_to_open(path):
    """Leave the file as ext4 shows it while `open(path, "w")` frees its pages and blocks."""
    os.truncate(path, 0)
    subprocess.run(["fallocate", "--keep-size", "--length", "64K", path], check=True)


def more(path, text):
    held[path].write(text)
    held[path].flush()


def close(path, text):
    more(path, text)
    held.pop(path).close()


def link(path, target):
    if os.path.lexists(path):
        os.unlink(path)
    os.symlink(os.path.basename(target), path)


def delete(path):
    shutil.rmtree(path) if os.path.isdir(path) else os.unlink(path)


def insert(path, value):
    if path not in held:
        held[path] = sqlite3.connect(path)
        held[path].executescript("pragma synchronous=off; pragma page_size=512; create table r (s)")
    held[path].execute("insert into r values (?)", [value])
    held[path].commit()


def poke(path, value):
    if path not in held:
        write(path, "." * 64)
        with open(path, "r+b") as file:
            held[path] = mmap.mmap(file.fileno(), 0)
    held[path][:8] = b"%8d" % value


def pipe(path, text):
    os.mkfifo(path)
    held[path] = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    os.write(held[path], text.encode())


def drain(path):
    return os.read(held[path], 65536).decode()


rename, hard_link = os.replace, os.link

for line in sys.stdin:
    action, *arguments = json.loads(line)
    print(json.dumps(globals()[action](*arguments)), flush=True)
