"""A training loop without PyTorch, which would take seconds to import in each attempt.

Its model is a hash of every step so far, so a step lost or done twice changes the result.
"""

import argparse
import hashlib
import json
import os
import signal
import sys
import time
from pathlib import Path

from spotwake import pod_environment
from spotwake_trainer import protocol


def model_after(steps, model="", first=0):
    for step in range(first, steps):
        model = hashlib.sha256(f"{model}{step}".encode()).hexdigest()
    return model


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("gate", type=Path, help="training ends when this file exists")
    parser.add_argument("--save-every", type=int, default=0)
    parser.add_argument("--hold-at", type=int, help="the first attempt goes no further")
    parser.add_argument("--padding", type=int, default=0, help="bytes added to a checkpoint")
    parser.add_argument("--on-sigterm", default="75", help="an exit code, or `ignore`")
    arguments = parser.parse_args()
    folder, stopping = Path(os.environ[pod_environment.CHECKPOINT_DIR]), []
    if arguments.on_sigterm == "ignore":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    else:
        signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))

    def save():
        partial = folder / protocol.PARTIAL_SUFFIX
        state = json.dumps([step, model]).encode()
        partial.write_bytes(state + b"\n" + os.urandom(arguments.padding))
        saved = partial.replace(folder / protocol.checkpoint_name(step))
        for older in set(folder.iterdir()) - {saved}:
            older.unlink()

    saved = [json.loads(path.read_bytes().partition(b"\n")[0]) for path in folder.iterdir()]
    step, model = max(saved, default=(0, ""))
    first = step
    hold_at = arguments.hold_at if os.environ["SPOTWAKE_ATTEMPT"] == "1" else None
    print(f"counting from {step}")
    while not arguments.gate.exists():
        if stopping:
            save()
            sys.exit(int(arguments.on_sigterm))
        if step != hold_at:
            step, model = step + 1, model_after(step + 1, model, step)
            if arguments.save_every and step % arguments.save_every == 0:
                save()
        progress = protocol.Progress(first, step, None, 1 / step if step else None)
        protocol.write_note(Path(os.environ[pod_environment.PROGRESS_FILE]), progress)
        time.sleep(0.02)
    result = json.dumps({"steps": step, "correct": model == model_after(step)})
    Path(os.environ[pod_environment.OUTPUT_DIR], "result.json").write_text(result)


if __name__ == "__main__":
    main()
