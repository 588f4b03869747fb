"""Checks that apply to every page in the registry: labels, and the fit on small screens."""

import io

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from plantmap.app.plant.runtime.demos import add_demo
from plantmap.app.web.pages import PAGES
from tests.browser.gestures import sign_in, track_requests, wait_until_rendered
from tests.support.plant_fixtures import send_and_score

pytestmark = pytest.mark.slow

# The part of each page that must fit a phone, besides the header and the footer.
PHONE_SCOPES = {"/overview": "#page", "/live": "#banner, #timeline", "/alarms": "#page"}

FIND_UNLABELLED_CONTROLS = """() => [...document.querySelectorAll("input, select, textarea, button, [role=slider]")]
    .filter(control => control.checkVisibility() && !control.closest("[aria-hidden=true]"))
    .filter(control => {
        const hasOwnText = control.matches("button:not(.dash-dropdown)") && /[\\p{L}\\p{N}]/u.test(control.textContent);
        const labels = [...control.labels ?? []];
        const sliderId = control.closest(".dash-slider-container")?.id;
        if (sliderId) labels.push(...document.querySelectorAll(`label[for="${CSS.escape(sliderId)}"]`));
        const hasLabel = labels.some(label => label.textContent.trim());
        return !(hasOwnText || hasLabel || control.ariaLabel || control.title);
    })
    .map(control => control.outerHTML.slice(0, 140))"""

# An element overflows if it reaches past the window or its card. A grid's columns may scroll only on a phone.
FIND_OVERFLOWING_ELEMENTS = """scope => [...document.querySelectorAll(`:is(#header, #footer, ${scope}) *`)]
    .filter(element => element.checkVisibility({ opacityProperty: true }))
    .filter(element => !element.parentElement.closest(".dash-graph, .data-grid, .dash-dropdown"))
    .filter(element => !element.closest(".visually-hidden"))
    .filter(element => {
        const frame = element.parentElement.closest(".card, .tile, #banner, #header-status, body");
        const [box, limits] = [element.getBoundingClientRect(), frame.getBoundingClientRect()];
        const columns = element.matches(".data-grid") && element.querySelector(".ag-header-row");
        if (columns && innerWidth >= 1024 && columns.offsetWidth > box.width + 1) return true;
        return box.width && (box.right > Math.min(limits.right, innerWidth) + 1 || box.left < limits.left - 1);
    })
    .map(element => element.outerHTML.slice(0, 140)).slice(0, 3)"""


def find_overflow(page, width, scope):
    page.set_viewport_size({"width": width, "height": 768})
    wait_until_rendered(page)
    return page.evaluate(FIND_OVERFLOWING_ELEMENTS, scope)


def test_every_control_has_a_label_and_nothing_overflows(start_server, page, workspace, readings):
    add_demo(workspace, "reactor")
    workspace.units.set_controls(unit := workspace.units.get("reactor"), speed=1, fault="coolant too warm")
    send_and_score(workspace, unit, readings)
    server, bundle_pages, problems = start_server("--behind-proxy"), [], {}
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=list("abc"))
    workspace.uploads.add("a.csv", io.BytesIO(values.to_csv(index=False).encode()))
    track_requests(page)
    page.on("request", lambda request: "dash_ag_grid.min" in request.url and bundle_pages.append(page.url))
    sign_in(page, server, "engineer", path="/live")
    expect(page.locator("#alarm-count")).to_be_visible()
    expect(page.get_by_role("button", name="Speed 1 sample/s")).to_be_visible()  # the name for screen readers
    assert bundle_pages == []  # Live has no grid

    for module in PAGES:
        page.set_viewport_size({"width": 1024, "height": 768})
        page.locator("nav").get_by_role("link", name=module.TITLE, exact=True).click()
        expect(page.locator("nav a.active")).to_have_text(module.TITLE)
        wait_until_rendered(page)
        page.locator("#page details").evaluate_all("all => all.forEach(details => details.open = true)")
        problems[module.PATH, "overflow at 1024 px"] = find_overflow(page, 1024, "#page")
        problems[module.PATH, "no label"] = page.evaluate(FIND_UNLABELLED_CONTROLS)
        if scope := PHONE_SCOPES.get(module.PATH):
            problems[module.PATH, "overflow at 390 px"] = find_overflow(page, 390, scope)
    assert PHONE_SCOPES.keys() <= {module.PATH for module in PAGES}

    page.set_viewport_size({"width": 390, "height": 768})
    page.click("#menu-toggle")
    page.locator("nav").get_by_text("Overview").click()
    expect(page.locator("nav")).to_be_hidden()
    report = [f"{path}, {check}: {element}" for (path, check), elements in problems.items() for element in elements]
    assert not report, "\n".join(report)
