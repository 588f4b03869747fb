"""Identifies the caller from a session cookie or a bearer token, through Flask-Login."""

import os
import secrets
import tempfile
from datetime import timedelta
from pathlib import Path

import flask
from flask.sessions import SecureCookieSession, SecureCookieSessionInterface, SessionMixin
from flask_login import LoginManager, UserMixin

from plantmap.app.plant.storage.credentials import Principal, hash_secret
from plantmap.app.web.framework.callback_registry import get_workspace

TOKEN_PATHS = ("/api/", "/metrics", "/alarms.csv")


class Caller(UserMixin):
    def __init__(self, principal: Principal, session_key: str | None = None) -> None:
        self.name, self.role, self.id = principal.name, principal.role, session_key


class _SessionInterface(SecureCookieSessionInterface):
    """Skips Flask's work for a request without a cookie, such as a sender's, and for an unchanged session."""

    def open_session(self, app: flask.Flask, request: flask.Request) -> SecureCookieSession | None:
        return super().open_session(app, request) if "HTTP_COOKIE" in request.environ else self.session_class()

    def save_session(self, app: flask.Flask, session: SessionMixin, response: flask.Response) -> None:
        if session.modified:
            super().save_session(app, session, response)


def configure_login(server: flask.Flask, directory: Path, *, https: bool) -> None:
    """Set up sessions on `server`, with the signing key in `directory`. `https` makes the cookie Secure."""
    server.secret_key = key = _load_secret_key(directory / "secret.key")
    server.session_interface = _SessionInterface()
    server.config.update(
        # Cookies ignore ports, so two workspaces on one computer need two names.
        SESSION_COOKIE_NAME=f"{'__Host-' * https}plantmap-{hash_secret(key)[:8]}",
        SESSION_COOKIE_SECURE=https,
        SESSION_COOKIE_SAMESITE="Lax",
        PERMANENT_SESSION_LIFETIME=timedelta(days=3650),  # of the signature only; the sessions table sets the expiry
    )
    manager = LoginManager(server)
    manager.session_protection = None  # it only marks sessions as not fresh, which nothing checks
    manager.user_loader(_load_session_user)
    manager.request_loader(_load_token_user)


def _load_session_user(key: str) -> Caller | None:
    principal = get_workspace().sessions.find_principal(key)
    return Caller(principal, key) if principal else None


def _load_token_user(request: flask.Request) -> Caller | None:
    authorization = request.authorization
    if (
        authorization is None
        or authorization.type != "bearer"
        or not authorization.token
        or not request.path.startswith(TOKEN_PATHS)
    ):
        return None
    principal = get_workspace().tokens.find_principal(authorization.token)
    return Caller(principal) if principal else None


def _load_secret_key(path: Path) -> str:
    if not path.exists() or not path.stat().st_size:
        descriptor, temporary_path = tempfile.mkstemp(dir=path.parent)  # mode 0600
        with os.fdopen(descriptor, "w") as file:
            file.write(secrets.token_hex(32))
        Path(temporary_path).replace(path)
    return path.read_text()
