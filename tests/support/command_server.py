"""This module runs the `spotwake` command in forks of a process that has already imported it.

Imports take three quarters of the command's time, and the sandbox's tests call it hundreds of
times. Each fork is a process of its own, with its own variables, folder, streams and exit code.
"""

import gc
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from functools import cache
from importlib import import_module
from pathlib import Path

_IMPORTED = ("spotwake_ops.cli", "spotwake.client", "spotwake_ops.output.views", "azure.identity")
_STREAMS = ("stdin", "stdout", "stderr")
_LONGEST_SECONDS = 300
_one_at_a_time = threading.Lock()


def run_spotwake(arguments, stdin, env, cwd):
    with _one_at_a_time, tempfile.TemporaryDirectory() as streams:
        Path(streams, "stdin").write_text(stdin)
        argv = ["spotwake", *map(str, arguments)]
        call = {"argv": argv, "env": env, "cwd": str(cwd), "streams": streams}
        print(json.dumps(call), file=_server().stdin, flush=True)
        code = int(_server().stdout.readline())
        out, err = (Path(streams, name).read_text() for name in _STREAMS[1:])
    return subprocess.CompletedProcess(argv, code, out, err)


@cache
def _server():
    """Start the server, which ends when this process does and so closes its input."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-P", __file__], text=True, **pipes)


def _serve():
    for module in _IMPORTED:
        import_module(module)
    gc.freeze()
    for line in sys.stdin:
        if not (child := os.fork()):
            _become_the_command(**json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


def _become_the_command(argv, env, cwd, streams):
    signal.alarm(_LONGEST_SECONDS)
    for number, name in enumerate(_STREAMS):
        os.dup2(os.open(Path(streams, name), os.O_RDWR | os.O_CREAT), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = argv
    sys.exit(import_module("spotwake_ops.cli").main())


if __name__ == "__main__":
    _serve()
