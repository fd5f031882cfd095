"""This module is the first code that a pod runs.

Any Python 3 can parse it, so it can report that the image's Python is too old.
"""

import sys

_OLDEST_PYTHON = (3, 11)


def start() -> None:
    if sys.version_info[:2] >= _OLDEST_PYTHON:
        from spotwake_trainer.worker.main import main

        main()
    found, needed = (".".join(map(str, each[:2])) for each in (sys.version_info, _OLDEST_PYTHON))
    problem = f"The image's python3 is {found}, and the worker needs {needed} or later."
    # Print before the import, since a Python before 3.7 cannot parse the next module.
    print(problem, flush=True)
    from spotwake_trainer.worker.node.kubernetes import Kubernetes

    Kubernetes().report_event("PythonTooOld", problem, warning=True)
    sys.exit(1)
