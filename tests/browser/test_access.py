import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from plantmap.app.plant.storage.tokens import TokenTable
from plantmap.app.plant.storage.users import UserTable
from plantmap.app.plant.storage.workspace import Workspace
from tests.browser.gestures import select_dropdown_option, sign_in, track_requests, wait_until_rendered
from tests.support.plant_fixtures import add_unit, send_and_score

pytestmark = pytest.mark.slow

TRIES = """async url => {
    const read = (path, options) => fetch(url + path, { credentials: "include", ...options })
        .then((response) => response.text(), () => "");
    const embed = (tag, path) => new Promise((done) => document.body.append(Object.assign(
        document.createElement(tag), { src: url + path, onload: () => done("loaded"), onerror: () => done("") })));
    const got = [
        await read("/api/units/reactor/samples"),
        await read("/api/uploads", { method: "POST", body: "a,b", mode: "no-cors" }),
        await read("/api/uploads", { method: "POST", body: "{}", headers: { "Content-Type": "application/json" } }),
        await embed("script", "/api/units/reactor/samples"),
        await embed("img", "/assets/icon.svg"),
    ];
    await embed("iframe", "/");
    document.querySelector("form").action = url + "/api/uploads";
    return got;
}"""


class OtherSite(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b'<form method="post"><input name="a" value="b"><button>Send</button></form>')

    def log_message(self, *_):
        pass


@pytest.fixture
def other_port():
    with ThreadingHTTPServer(("127.0.0.1", 0), OtherSite) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield site.server_port
        site.shutdown()


@pytest.mark.parametrize("options", [(), ("--behind-proxy",)], ids=["loopback", "signed in"])
def test_another_site_in_the_same_browser_can_neither_read_nor_change(
    start_server, page, console_errors, other_port, options
):
    server = start_server(*options)
    if options:
        sign_in(page, server, "engineer")
    assert page.goto(f"{server.url}/api/units/reactor/samples").status == 200
    for host in ("127.0.0.1", "localhost"):  # the first is the same site to a browser, so it gets the cookie
        page.goto(f"http://{host}:{other_port}")
        assert page.evaluate(TRIES, server.url) == [""] * 5
        assert page.frames[1].locator("#react-entry-point").count() == 0
        page.click("button")
        expect(page.locator("body")).to_contain_text("does not answer other web sites")
    assert Workspace(server.directory).uploads.list_all() == []
    console_errors.clear()


def sign_out(page, server, console_errors):
    assert console_errors == []
    page.click("#account .dropdown-toggle")
    page.get_by_role("button", name="Sign out").click()
    expect(page).to_have_url(f"{server.url}/sign-in")  # wait_for_url fails if one navigation replaces another
    # A poll may follow the session's end. The browser and Dash each log its refusal.
    assert [error for error in console_errors if "403" not in error and "You are not signed in" not in error] == []
    console_errors.clear()


def end_session_without_redirect(route):
    route.fetch(max_redirects=0)
    route.fulfill(status=204)


def test_people_from_first_sign_in_to_an_ended_session(start_server, page, console_errors):
    server = start_server("--behind-proxy")
    database = Workspace(server.directory).database
    sign_in(page, server, "engineer", path="/people")

    page.fill("#user-name", "<b>Ana</b>")
    select_dropdown_option(page, "#user-role", "operator")
    page.fill("#user-password", "her own password")
    page.keyboard.press("Enter")
    expect(page.locator("#audit")).to_contain_text("Added the user <b>Ana</b> as operator")

    page.locator("#users tr", has=page.get_by_role("cell", name="engineer")).get_by_text("Edit").click()
    page.click("#remove-user")
    page.click("#user-removal-confirm")
    expect(page.locator("#user-problem")).to_contain_text("would leave no engineer")

    page.fill("#token-name", "historian")
    page.click("#add-token")
    token = page.inner_text("#token-result code")
    assert TokenTable(database).find_principal(token).role == "sender"
    page.get_by_role("button", name="Revoke").click()
    page.click("#token-revocation-confirm")
    expect(page.locator("#toast")).to_contain_text("Revoked historian.")
    assert TokenTable(database).find_principal(token) is None

    sign_out(page, server, console_errors)
    sign_in(page, server, "viewer")
    page.route("**/sign-out", end_session_without_redirect)  # so that a refused poll comes back first
    sign_out(page, server, console_errors)
    sign_in(page, server, "<b>Ana</b>", "her own password", "/people")
    expect(page.locator("#page")).to_contain_text("engineer")
    expect(page.locator("#users")).to_have_count(0)
    assert console_errors == []

    page.evaluate("dash_clientside.set_props('job-to-run', { data: 1 })")  # as a control left enabled would
    expect(page.locator("#notice")).to_contain_text("This needs the engineer role")

    UserTable(database).remove("<b>Ana</b>", "a test")
    expect(page.get_by_role("alert").filter(has_text="shows no state and no alarms")).to_be_visible()
    assert "next=%2Fpeople" in page.url
    console_errors.clear()


def test_no_page_offers_a_button_that_its_role_is_refused(start_server, page, workspace, reactor_model, readings):
    send_and_score(workspace, add_unit(workspace, "one", reactor_model, "http"), readings)  # with an open alarm
    track_requests(page)
    server, refused = start_server("--behind-proxy"), []
    page.on("response", lambda answer: answer.status >= 400 and refused.append(answer.request.post_data_json["output"]))
    for role in ("viewer", "operator"):
        sign_in(page, server, role)
        expect(page.locator("nav a").first).to_be_visible()
        for path in page.locator("nav a").evaluate_all("links => links.map(link => link.getAttribute('href'))"):
            page.dispatch_event(f'nav a[href="{path}"]', "click")  # a button may have opened a dialog over it
            expect(page.locator("nav a.active")).to_have_attribute("href", path)
            wait_until_rendered(page)
            page.locator("#page button:not([class*=dash-]):visible").evaluate_all("all => all.forEach(b => b.click())")
            wait_until_rendered(page)
            assert refused == [], (role, path)
        page.goto("about:blank")
        page.context.clear_cookies()
