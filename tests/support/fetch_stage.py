"""The real fetching stage, on a container in a folder."""

import os
import runpy
from pathlib import Path
from types import SimpleNamespace

from spotwake.azure import credentials
from spotwake.storage import blobs
from spotwake_trainer.worker import config
from support.shelf import wire_to

folder = Path(os.environ["CONTAINER_FOLDER"])
credentials.sign_in = lambda: None
blobs.open_container = lambda *_: blobs.Blobs(wire_to(folder))
connection = SimpleNamespace(container_url="https://localhost/runs", datasets={})
config.read_config = lambda: SimpleNamespace(connection=connection, cores=1, memory_mib=4096)
runpy.run_module("spotwake_trainer.worker.inputs.fetch_inputs", run_name="__main__")
