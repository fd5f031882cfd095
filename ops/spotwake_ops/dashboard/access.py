"""This module keeps other web sites, and the machine's other users, from reading the dashboard.

The token is part of every page's path. A cookie would not do, since a browser sends a cookie of
127.0.0.1 to every port, and so to any other user's server there.
"""

import secrets
from typing import Any

from flask import Flask, Response, abort, g, request
from werkzeug.exceptions import SecurityError

_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self'; "
    # Plotly writes style sheets, and the bars have their widths in `style` attributes.
    "style-src 'self' 'unsafe-inline'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def restrict(app: Flask, token: str) -> None:
    """Make the application answer only requests that read, and that have the token."""
    # Under any other name, a web page could reach the dashboard by DNS rebinding.
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]

    @app.before_request
    def admit() -> None:
        if isinstance(request.routing_exception, SecurityError):
            abort(403, "Open this page as 127.0.0.1 or localhost.")
        if request.origin not in (None, f"http://{request.headers.get('Host')}"):
            abort(403, "Other sites may not read the dashboard.")
        first = request.path.split("/")[1]
        g.has_the_token = secrets.compare_digest(first.encode(), token.encode())
        is_an_asset = first == "static" and not request.blueprint
        if not (g.has_the_token or is_an_asset):
            abort(403, "Open the address that `spotwake dashboard` printed. It is new each time.")
        if request.method not in ("GET", "HEAD"):
            abort(405)

    @app.url_value_preprocessor
    def take_the_token_out(_: str | None, values: dict[str, Any] | None) -> None:
        (values or {}).pop("token", None)

    @app.url_defaults
    def put_the_token_in(endpoint: str, values: dict[str, Any]) -> None:
        if endpoint != "static" and g.get("has_the_token"):
            values["token"] = token

    @app.after_request
    def add_the_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response
