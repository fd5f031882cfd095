"""A training script that knows nothing of spotwake but its documented variables.

It does without PyTorch, which would take seconds to import in each attempt. Its model is a hash
of every step so far, so a step lost or done twice changes the result. Like many real scripts, it
saves or finishes when a file of that name appears, and keeps a journal.
"""

import hashlib
import json
import os
import signal
import sys
import time
from pathlib import Path

control = Path(sys.argv[1])
checkpoint = Path(os.environ["SPOTWAKE_CHECKPOINT_DIR"], "state.json")
stopping = []
signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))


def note(event):
    with (control / "journal").open("a") as journal:
        journal.write(f"{os.environ['SPOTWAKE_ATTEMPT']} {event} {step}\n")


def save():
    temporary = checkpoint.with_suffix(".tmp")
    temporary.write_text(json.dumps([step, model]))
    temporary.replace(checkpoint)
    note("saved")


step, model = json.loads(checkpoint.read_text()) if checkpoint.exists() else (0, "")
print(f"counting from {step}")
note("started")
while not (control / "finish").exists():
    step, model = step + 1, hashlib.sha256(f"{model}{step}".encode()).hexdigest()
    note("stepped")
    if stopping:
        save()
        sys.exit(0)
    if (control / "save").exists():
        (control / "save").unlink()
        save()
    time.sleep(0.1)
result = json.dumps({"steps": step, "model": model})
Path(os.environ["SPOTWAKE_OUTPUT_DIR"], "result.json").write_text(result)
