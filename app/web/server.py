"""Assembles the dashboard and the HTTP API."""

import mimetypes
import sqlite3
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import flask
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException
from werkzeug.middleware.proxy_fix import ProxyFix

from plantmap.app.plant.common.error_registry import describe_error
from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.storage.segments import UnreadableSegmentError
from plantmap.app.web import shell
from plantmap.app.web.api import alarms, metrics, samples, transfers, trends  # noqa: F401 (importing a module registers its routes)
from plantmap.app.web.auth import access, body_limits, identity, origins, sign_in  # noqa: F401
from plantmap.app.web.auth.throttle import Throttle
from plantmap.app.web.framework import callback_registry
from plantmap.app.web.framework.background import JobManager
from plantmap.app.web.framework.direct_polls import install_direct_dispatch
from plantmap.app.web.index_page import InliningDash
from plantmap.core.common.errors import InputError
from plantmap.core.history import MAX_BYTES


class _SynchronousFlask(flask.Flask):
    def ensure_sync(self, func: Callable[..., Any]) -> Callable[..., Any]:
        """Return `func`. No view or hook is a coroutine, and Flask would inspect each of them in every request."""
        return func


def create_app(
    plant: Plant, home_unit: str | None = None, *, public: bool = False, behind_proxy: bool = False
) -> flask.Flask:
    """Return the Flask app for `plant`. `home_unit` is shown when the URL names no unit.

    With `public` (listening beyond loopback) or `behind_proxy`, loopback requests need credentials too.
    """
    for suffix, kind in {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}.items():
        mimetypes.add_type(kind, suffix)  # Windows takes them from its registry, which may be wrong
    server = _SynchronousFlask(__name__, static_folder=None)
    identity.configure_login(server, plant.workspace.directory, https=behind_proxy)
    server.before_request(body_limits.enforce_body_limit)
    server.before_request(access.authorize_request)
    server.after_request(origins.add_security_headers)
    server.after_request(_allow_asset_caching)
    if behind_proxy:  # the client's address serves the audit trail and the throttle; it never grants anything
        server.wsgi_app = ProxyFix(server.wsgi_app, x_for=1, x_proto=0)  # type: ignore[method-assign]
    app = InliningDash(
        __name__,
        server=server,  # type: ignore[arg-type]
        title="Plantmap",
        update_title=None,
        assets_folder=str(files("plantmap.assets")),
        assets_path_ignore=["vendor"],  # assets/theme.css imports Bootstrap
        suppress_callback_exceptions=True,
        background_callback_manager=JobManager(plant.workspace),
        add_log_handler=False,
        enable_mcp=False,
    )
    app.layout = shell.layout()
    server.config.update(
        PLANT=plant,
        HOME_UNIT=home_unit,
        SERVES_A_NETWORK=public or behind_proxy,
        THROTTLE=Throttle(),
        ROLES=callback_registry.install_endpoints(app)
        | {"_dash_assets.static": None},  # the sign-in page needs its style
        SCRIPT_HASHES=app.csp_hashes(),
        GET_BODY_LIMIT=body_limits.get_body_limit,
        MAX_CONTENT_LENGTH=MAX_BYTES,
    )
    install_direct_dispatch(server)
    server.register_error_handler(InputError, lambda error: ({"error": str(error)}, 400))
    server.register_error_handler(UnreadableSegmentError, lambda error: ({"error": str(error)}, 503))
    server.register_error_handler(HTTPException, _handle_http_error)
    server.register_error_handler(sqlite3.OperationalError, _handle_database_error)
    server.register_error_handler(500, lambda _: ({"error": "That did not work. The server's log says why."}, 500))
    return server


def _allow_asset_caching(response: flask.Response) -> flask.Response:
    """Spare a page load one request per asset. Dash puts each file's modification time in its URL, as `m`."""
    if flask.request.endpoint == "_dash_assets.static" and "m" in flask.request.args and response.status_code == 200:
        response.headers["Cache-Control"] = "max-age=31536000, immutable"
    return response


def _handle_http_error(error: HTTPException) -> ResponseReturnValue:
    """Return `error` as a page for a browser navigation, and as JSON otherwise."""
    if flask.request.accept_mimetypes.best == "text/html":
        return flask.render_template("form.html", title=error.name, problem=error.description), error.code or 500
    return {"error": error.description}, error.code or 500


def _handle_database_error(error: sqlite3.OperationalError) -> tuple[dict[str, str], int]:
    flask.current_app.logger.error("%s: %s", flask.request.endpoint, describe_error(error))
    return {"error": f"The workspace could not be read or written. {describe_error(error)}"}, 503
