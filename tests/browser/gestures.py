"""Helpers that perform user actions on a page and read what it shows."""

from playwright.sync_api import expect

from tests.support.accounts import PASSWORD

MAP = "document.querySelector('#map .js-plotly-plot')"
CHART = "document.querySelector('#chart .js-plotly-plot')"
NEWEST = f"{MAP}?.data?.find(trace => trace.name === 'newest')"


def select_dropdown_option(page, dropdown, option):
    page.locator(dropdown).click()
    page.locator(".dash-dropdown-content").get_by_role("option", name=option).first.click()


def track_requests(page):
    """Prepare `page` for `wait_until_rendered`. Call it before `page.goto`."""
    page.add_init_script(
        """window.pendingRequests = new Set();
        window.lastActivity = 0;
        addEventListener("callback-requested", ({ detail }) => {
            const ids = detail.changedPropIds.map(id => id.split(".")[0]);
            if (!ids.some(id => document.getElementById(id)?.matches(".poller"))) pendingRequests.add(detail.output);
        });
        addEventListener("callback-resolved", ({ detail }) => {
            if (pendingRequests.delete(detail.callback.output)) lastActivity = performance.now();
        });"""
    )


def wait_until_rendered(page):
    """Wait until no callback but a poll has been pending for 250 ms. A response can trigger further callbacks."""
    page.evaluate("() => lastActivity = performance.now()")
    page.wait_for_function("() => !pendingRequests.size && performance.now() > lastActivity + 250", polling=50)


def add_latency(page, milliseconds=600):
    """Delay the response to each callback of `page` by `milliseconds`. Call it before `page.goto`."""
    page.add_init_script(
        f"""const originalFetch = fetch;
        window.fetch = async (url, options) => {{
            const response = await originalFetch(url, options);
            if (String(url).includes("_dash-update")) await new Promise(resolve => setTimeout(resolve, {milliseconds}));
            return response;
        }};"""
    )


def sign_in(page, server, name, password=PASSWORD, path="/overview"):
    page.goto(f"{server.url}/sign-in?next={path}")
    page.fill("#name", name)
    page.fill("#password", password)
    page.keyboard.press("Enter")
    expect(page.locator("#account .dropdown-toggle")).to_have_text(name)


def open_live(page, server):
    page.goto(server.url)
    page.wait_for_function(f"() => {NEWEST}?.x[0] != null")


def get_newest_time(page):
    return page.evaluate(f"() => {NEWEST}.customdata[0]")


def wait_for_more_samples(page):
    page.wait_for_function(f"time => {NEWEST}.customdata[0] > time", arg=get_newest_time(page))


def wait_until_inside(page, hull):
    """Wait until the newest sample is drawn inside the convex `hull`, whose vertices are anticlockwise."""
    page.wait_for_function(
        f"""hull => {{
            const [x, y] = [{NEWEST}.x[0], {NEWEST}.y[0]];
            return hull.every(([ax, ay], corner) => {{
                const [bx, by] = hull[(corner + 1) % hull.length];
                return (bx - ax) * (y - ay) >= (by - ay) * (x - ax);
            }});
        }}""",
        arg=hull.tolist(),
    )


def get_point_pixel(page, trace, point=0):
    """Return the screen position of index `point` in the map's `trace`, a JavaScript expression."""
    return page.evaluate(
        f"""point => {{
            const {{ xaxis, yaxis }} = {MAP}._fullLayout, box = {MAP}.getBoundingClientRect(), trace = {trace};
            const pixel = (axis, values) => axis._offset + axis.d2p(values[point]);
            return [box.left + pixel(xaxis, trace.x), box.top + pixel(yaxis, trace.y)];
        }}""",
        point,
    )


def upload_file(page, file):
    with page.expect_file_chooser() as chooser:
        page.click("#upload")
    chooser.value.set_files(file)
    expect(page.locator("#file label:has(:checked)")).to_contain_text(file.name)
