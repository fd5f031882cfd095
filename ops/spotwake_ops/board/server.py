"""This module serves TensorBoard's own web application from this process, on loopback."""

import io
import logging
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensorboard import assets, program
from tensorboard.backend import application
from tensorboard.plugins.core.core_plugin import CorePluginLoader
from tensorboard.plugins.metrics.metrics_plugin import MetricsPlugin
from tensorboard.plugins.scalar.scalars_plugin import ScalarsPlugin
from werkzeug.wrappers import Request, Response

from spotwake_ops import loopback
from spotwake_ops.board.provider import CurvesProvider

_OWN_NAMES = (loopback.HOST, "localhost", "[::1]")
_DRAWN_VALUES = 5000
# TensorBoard reloads only once that is ticked in its settings, which the browser keeps by port.
_RELOADING = b"""localStorage._tb_global_settings ??= '{"autoReload": true}';"""


@contextmanager
def serving(data: CurvesProvider, port: int) -> Iterator[str]:
    """Serve TensorBoard while the block lasts, and yield its address. Port 0 is any free port."""
    # This logger reports each plugin that the page asks for in vain.
    logging.getLogger("tensorboard").setLevel(logging.ERROR)
    with loopback.serving("tensorboard", lambda: _application(data), port) as address:
        yield address


def _application(data: CurvesProvider) -> Any:
    # Only these plugins are loaded, so that no other one runs because it happens to be installed.
    board = program.TensorBoard([CorePluginLoader(), MetricsPlugin, ScalarsPlugin], _assets)
    board.configure(logdir="spotwake", samples_per_plugin={"scalars": _DRAWN_VALUES})
    inner = application.TensorBoardWSGIApp(board.flags, board.plugin_loaders, data, _assets)

    def with_host_check(environ: Any, start_response: Any) -> Any:
        """Refuse any host name but loopback's, or a page could read metrics by DNS rebinding."""
        host = Request(environ).host
        if host in _OWN_NAMES or host.rpartition(":")[0] in _OWN_NAMES:
            return inner(environ, start_response)
        return Response("Open this page as 127.0.0.1 or localhost.", 403)(environ, start_response)

    return with_host_check


def _assets() -> io.BytesIO:
    changed = io.BytesIO()
    with (
        assets.get_default_assets_zip_provider()() as file,
        zipfile.ZipFile(file) as theirs,
        zipfile.ZipFile(changed, "w") as ours,
    ):
        for name in theirs.namelist():
            content = theirs.read(name)
            if name == "index.html":
                content = content.replace(b"<body>", b'<body><script src="reloading.js"></script>')
            ours.writestr(name, content)
        ours.writestr("reloading.js", _RELOADING)
    changed.seek(0)
    return changed
