"""The HTML document of the dashboard. With its scripts in the browser's cache, it is the only request of a load."""

import re
from functools import cached_property
from importlib.metadata import version
from typing import Any

from dash import Dash
from dash.fingerprint import build_fingerprint
from plotly.io.json import to_json_plotly

from plantmap.app.web import shell

# Dash would request each of these when a component first needs it, and revalidate it at every load.
_PRELOADED_SCRIPTS = "".join(
    f'<script src="/_dash-component-suites/{package}/{build_fingerprint(path, version(package), 0)}"></script>'
    for package, path in (
        ("plotly", "package_data/plotly.min.js"),
        *(("dash", f"dcc/async-{name}.js") for name in ("graph", "dropdown", "datepicker", "slider")),
    )
)
# DataTable is unused, and the polyfill replaces native functions with slower ones.
_OMITTED_SCRIPTS = re.compile(r'<script src="[^"]*/(polyfill@|dash_table/)[^"]*"></script>')


class InliningDash(Dash):
    """Inlines the responses to the renderer's first two requests, which assets/inlined_responses.js serves."""

    @cached_property
    def _dependencies_json(self) -> str:
        return self.dependencies().get_data(as_text=True)

    def interpolate_index(self, **parts: Any) -> str:  # type: ignore[override]
        parts["favicon"] = f'<link rel="icon" href="{shell.ICON_URL}">'
        parts["scripts"] = _OMITTED_SCRIPTS.sub("", parts["scripts"]) + _PRELOADED_SCRIPTS
        responses = {
            "/_dash-layout": to_json_plotly(shell.build_requested_layout()),  # it escapes "<"
            "/_dash-dependencies": self._dependencies_json,
        }
        # Dash substitutes `app_entry` last, so a placeholder such as {%css%} in a user's text stays text.
        for path, body in responses.items():
            parts["app_entry"] += f'<script type="application/json" data-response-to="{path}">{body}</script>'
        return super().interpolate_index(**parts).replace("<html>", '<html lang="en">', 1)
