"""This module assembles the dashboard's Flask application, and turns its errors into pages."""

from importlib.util import find_spec
from pathlib import Path

from flask import Flask, Response, render_template, send_from_directory
from werkzeug.exceptions import HTTPException

from spotwake.client import Client
from spotwake.errors import SpotwakeError
from spotwake.storage.records.runs import UnknownRunError
from spotwake_ops.dashboard import access, formatting, pages

_EXPLANATIONS = {
    404: "There is no page at this address.",
    405: "The dashboard only reads. Use the `spotwake` command to change a run.",
    500: "This is a fault in spotwake. The terminal that runs the dashboard has the details.",
}


def application(client: Client, token: str) -> Flask:
    """Return the application, whose pages all lie under `/<token>/`."""
    app = Flask(__name__)
    access.restrict(app, token)
    formatting.install(app.jinja_env)
    app.register_blueprint(pages.blueprint(client), url_prefix="/<token>")
    app.add_url_rule("/static/plotly.min.js", view_func=_plotly)
    app.register_error_handler(HTTPException, _refusal)
    app.register_error_handler(UnknownRunError, lambda error: _page("Not Found", str(error), 404))
    app.register_error_handler(
        SpotwakeError, lambda error: _page("This cannot be read", str(error), 502)
    )
    return app


def _plotly() -> Response:
    """Send plotly.js from Plotly's Python package, which need not be imported for that."""
    spec = find_spec("plotly")
    assert spec and spec.origin
    return send_from_directory(Path(spec.origin).with_name("package_data"), "plotly.min.js")


def _refusal(error: HTTPException) -> tuple[str, int]:
    status = error.code or 500
    return _page(error.name, _EXPLANATIONS.get(status, error.description or ""), status)


def _page(title: str, problem: str, status: int) -> tuple[str, int]:
    return render_template("error.html", title=title, problem=problem, status=status), status
