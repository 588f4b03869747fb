"""An action uses the values that its fields hold at the time of the click."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from plantmap.app.plant.storage.workspace import Workspace

pytestmark = pytest.mark.slow


def test_exclude_uses_the_typed_range_while_other_requests_are_pending(server, page):
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 3)), columns=list("abc"))
    Workspace(server.directory).uploads.add("a.csv", io.BytesIO(values.to_csv(index=False).encode()))
    page.goto(f"{server.url}/data")
    page.fill("#picked-from", "row 101")
    page.press("#picked-from", "Tab")
    expect(page.locator("#picked-rows")).to_have_text("800 rows")

    def delay_field_requests(route):
        if "picked-to.value" not in route.request.post_data_json["changedPropIds"]:
            route.continue_()

    page.route(re.compile("_dash-update-component"), delay_field_requests)
    page.fill("#picked-to", "row 202")
    page.click("#mark-excluded")
    expect(page.locator("#label-counts")).to_contain_text("Excluded")
    assert "Excluded102" in page.locator("#label-counts").text_content()
    page.unroute_all(behavior="ignoreErrors")
