"""Serve TensorBoard's own web application from this process, on loopback."""

import io
import logging
import socket
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensorboard import assets, program
from tensorboard.backend import application
from tensorboard.plugins.core.core_plugin import CorePluginLoader
from tensorboard.plugins.metrics.metrics_plugin import MetricsPlugin
from tensorboard.plugins.scalar.scalars_plugin import ScalarsPlugin
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from spotwake.errors import SpotwakeError
from spotwake_ops.board.provider import CurvesProvider

_HOST = "127.0.0.1"
_OWN_NAMES = (_HOST, "localhost", "[::1]")
_DRAWN_VALUES = 5000
# TensorBoard reloads only once that is ticked in its settings, which the browser keeps by port.
_RELOADING = b"""localStorage._tb_global_settings ??= '{"autoReload": true}';"""


@contextmanager
def serving(data: CurvesProvider, port: int) -> Iterator[str]:
    """Serve TensorBoard while the block lasts, and yield its address. Port 0 is any free port."""
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise SpotwakeError(
            f"Cannot listen on port {port}: {cause}. Name another, or leave --port out."
        ) from None
    # These loggers report each request, and each plugin that the page asks for in vain.
    for name in ("werkzeug", "tensorboard"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with listener:
        server = make_server(_HOST, port, _application(data), threaded=True, fd=listener.fileno())
    threading.Thread(target=server.serve_forever, name="tensorboard", daemon=True).start()
    try:
        yield f"http://{_HOST}:{server.port}/"
    finally:
        server.shutdown()


def _application(data: CurvesProvider) -> Any:
    # Only these plugins are loaded, so that no other one runs because it happens to be installed.
    board = program.TensorBoard([CorePluginLoader(), MetricsPlugin, ScalarsPlugin], _assets)
    board.configure(logdir="spotwake", samples_per_plugin={"scalars": _DRAWN_VALUES})
    inner = application.TensorBoardWSGIApp(board.flags, board.plugin_loaders, data, _assets)

    def with_host_check(environ: Any, start_response: Any) -> Any:
        """Refuse other host names, with which a web page could read metrics by DNS rebinding."""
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
