"""Rejects cross-site requests and undeclared proxies, and sets the security headers."""

from urllib.parse import urlsplit

import flask
from flask import request

from plantmap.app.plant.common.loopback import is_loopback

# As prefixes of the keys of a WSGI environment.
_PROXY_HEADERS = tuple(
    f"HTTP_{name}" for name in ("FORWARDED", "VIA", "X_FORWARDED_", "X_REAL_IP", "X_ORIGINAL_", "X_ARR_")
)
_UNDECLARED_PROXY_MESSAGE = "This request came through a proxy. Add a user, and start Plantmap with --behind-proxy."


def reject_proxied_request() -> None:
    """Abort if a request from loopback shows signs of having passed through a proxy."""
    # By default nginx rewrites Host and adds no header, but it uses HTTP/1.0, which no browser does.
    environ = request.environ
    if environ["SERVER_PROTOCOL"] == "HTTP/1.0" or any(key.startswith(_PROXY_HEADERS) for key in environ):
        flask.abort(403, _UNDECLARED_PROXY_MESSAGE)
    # Prevents DNS rebinding: a site that resolves to this computer would count as the same origin.
    if not is_loopback(urlsplit(f"//{request.host}").hostname or ""):
        flask.abort(403, "Open Plantmap at localhost or 127.0.0.1. For a proxy, start it with --behind-proxy.")
    if _has_foreign_origin():  # the browser reports same-origin, so a proxy has rewritten Host
        flask.abort(403, _UNDECLARED_PROXY_MESSAGE)


def reject_cross_site_request() -> None:
    environ = request.environ
    site = environ.get("HTTP_SEC_FETCH_SITE")  # browsers send it only over HTTPS and to loopback
    is_navigation = environ["REQUEST_METHOD"] == "GET" and environ.get("HTTP_SEC_FETCH_DEST") == "document"
    is_cross_site = site in ("cross-site", "same-site") and not is_navigation
    if is_cross_site or (site != "same-origin" and _has_foreign_origin()):
        flask.abort(403, "Plantmap does not answer other web sites.")


def _has_foreign_origin() -> bool:
    return (origin := request.environ.get("HTTP_ORIGIN")) is not None and origin.partition("://")[2] != request.host


def add_security_headers(response: flask.Response) -> flask.Response:
    """Add headers to `response` that forbid external resources, caching, framing and embedding."""
    scripts = " ".join(flask.current_app.config["SCRIPT_HASHES"])
    policy = (
        f"default-src 'self'; script-src 'self' {scripts}; style-src 'self' 'unsafe-inline'; "
        "img-src 'self' data: blob:; frame-ancestors 'none'; base-uri 'none'; form-action 'self'"
    )
    response.headers.add("Content-Security-Policy", policy)
    response.headers.add("Cross-Origin-Resource-Policy", "same-origin")
    response.headers.add("X-Content-Type-Options", "nosniff")
    if not request.path.startswith("/_dash-component-suites/"):
        response.headers.setdefault("Cache-Control", "no-store")
    return response
