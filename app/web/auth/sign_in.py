"""The sign-in, sign-out and password change forms."""

import logging
import math
import re
import sqlite3

import flask
import flask_login
from flask import request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from plantmap.app.plant.common.case_folding import fold_case
from plantmap.app.plant.common.error_registry import describe_error
from plantmap.app.plant.storage.credentials import MAX_NAME_LENGTH, Principal
from plantmap.app.web.auth import access
from plantmap.app.web.auth.identity import Caller
from plantmap.app.web.framework.callback_registry import get_workspace, route
from plantmap.core.common.errors import InputError

MAX_FORM_BYTES = 16_384
# Browsers read //host and /\host as another site, and drop tabs and line breaks first.
_LOCAL_PATH_PATTERN = re.compile(r"/[\w-]*(\?[!-~]*)?", re.ASCII)

log = logging.getLogger(__name__)


@route(None, "/sign-in")
def show_sign_in_form() -> ResponseReturnValue:
    return _redirect_to_next() if access.has_role("viewer") else _render_sign_in_page()


@route(None, "/sign-in", "POST")
def sign_in() -> ResponseReturnValue:
    request.max_content_length = MAX_FORM_BYTES
    name = request.form.get("name", "")
    try:
        _begin_session(_authenticate_user(name, "The name or the password is wrong."))
    except HTTPException as error:
        return _render_sign_in_page(error.description), error.code or 403
    except sqlite3.OperationalError as error:
        return _render_sign_in_page(f"The sign-in could not be stored. {describe_error(error)}"), 503
    return _redirect_to_next()


@route(None, "/sign-out", "POST")
def sign_out() -> ResponseReturnValue:
    _end_session()
    return flask.redirect("/sign-in", 303)


@route("viewer", "/password")
def show_password_form() -> ResponseReturnValue:
    return flask.redirect("/") if access.is_open_access() else _render_password_page()


@route("viewer", "/password", "POST")
def change_password() -> ResponseReturnValue:
    request.max_content_length = MAX_FORM_BYTES
    users, name, new_password = get_workspace().users, access.get_actor(), request.form.get("new", "")
    try:
        _authenticate_user(name, "The present password is wrong.")
        if new_password != request.form.get("again"):
            raise InputError("The two new passwords differ.")
        users.set_password(name, new_password, by=name)
    except HTTPException as error:
        return _render_password_page(error.description), error.code or 403
    except InputError as error:
        return _render_password_page(str(error)), 400
    _begin_session(users.get(name))
    flask.flash("Your password is changed. Every other screen with your name has been signed out.")
    return flask.redirect("/password", 303)


def _authenticate_user(name: str, failure_message: str) -> sqlite3.Row:
    throttle = flask.current_app.config["THROTTLE"]
    attempt = fold_case(name.strip())[:MAX_NAME_LENGTH], _get_client_address()
    if wait_seconds := throttle.record_attempt(*attempt):
        flask.abort(429, f"Too many failed attempts. Try again in {math.ceil(wait_seconds / 60)} min.")
    user = get_workspace().users.verify_password(name, request.form.get("password", ""))
    if user is None:
        log.warning(
            "Failed sign-in from %r", _get_client_address()
        )  # not the name, where people type passwords by mistake
        flask.abort(403, failure_message)
    throttle.record_success(*attempt)
    return user


def _begin_session(user: sqlite3.Row) -> None:
    _end_session()
    key = get_workspace().sessions.create(user, _get_client_address())
    flask_login.login_user(Caller(Principal(user["name"], user["role"]), key))


def _end_session() -> None:
    if key := flask_login.current_user.get_id():
        flask_login.logout_user()
        get_workspace().sessions.delete(key)


def _get_client_address() -> str:
    return (request.remote_addr or "")[:MAX_NAME_LENGTH]


def _redirect_to_next() -> ResponseReturnValue:
    target = request.args.get("next", "")
    return flask.redirect(target if _LOCAL_PATH_PATTERN.fullmatch(target) else "/", 303)


def _render_sign_in_page(problem: str | None = None) -> str:
    return flask.render_template("sign_in.html", title="Sign in", problem=problem)


def _render_password_page(problem: str | None = None) -> str:
    return flask.render_template("password.html", title="Change your password", problem=problem)
