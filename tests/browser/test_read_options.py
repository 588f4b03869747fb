"""An engineer corrects how a file is read, and the next such file is read the same way."""

import pytest
from playwright.sync_api import expect

from tests.browser.gestures import upload_file

pytestmark = pytest.mark.slow


def write_export(path):
    """Write a long table whose tags follow one another in time, so that only an engineer can tell it is long."""
    rows = (f"2024-05-14 08:{row:02}:00;{('Kiln', 'Draft')[row // 20]};{row * 7 % 11},5\n" for row in range(40))
    path.write_text("Report\nWann;Quelle;Betrag\n" + "".join(rows))
    return path


def test_chosen_roles_apply_to_the_next_file(server, page, tmp_path):
    page.goto(f"{server.url}/data")
    upload_file(page, write_export(tmp_path / "may.csv"))
    expect(page.locator("#reading")).to_contain_text("Only one tag was read")
    expect(page.locator("#read-options pre")).to_contain_text("2 │ Wann;Quelle;Betrag")
    expect(page.locator(".read-table th")).to_have_text(["Time", "Betrag"])

    page.get_by_label("Encoding").fill("klingon")
    page.keyboard.press("Enter")
    expect(page.locator("#read-options-problem")).to_contain_text("got 'klingon'")
    page.get_by_label("Encoding").fill("")
    page.get_by_label("Header row").fill("2")
    page.get_by_label("Quelle").select_option("name")
    page.get_by_role("button", name="Read with these choices").click()
    expect(page.locator(".read-table th")).to_have_text(["Time", "Kiln", "Draft"])

    upload_file(page, write_export(tmp_path / "june.csv"))
    expect(page.locator("#reading h2")).to_have_text("june.csv")
    expect(page.locator(".read-table th")).to_have_text(["Time", "Kiln", "Draft"])
    expect(page.get_by_label("Header row")).to_have_value("2")


def test_questions_about_roles(server, page, tmp_path):
    rows = (f"2024-05-14 08:{row:02}:00,{row}.5,{row % 7}.25,{2 * (row == 1)}\n" for row in range(40))
    (path := tmp_path / "status.csv").write_text("time,A,B,Status\n" + "".join(rows))
    page.goto(f"{server.url}/data")
    upload_file(page, path)
    page.get_by_role("button", name="A quality code").click()
    expect(page.locator(".read-table th")).to_have_text(["Time", "A", "B"])
    expect(page.locator("#reading")).to_contain_text("'Status' marks 1 row(s) as bad")

    rows = (f"2024-05-14 08:{row:02}:00,{240017 + row // 10},{row}.5,{row % 7}.25\n" for row in range(40))
    (path := tmp_path / "batches.csv").write_text("time,Erä,C,D\n" + "".join(rows), encoding="utf-8")
    upload_file(page, path)
    page.get_by_role("button", name="A batch number").click()
    expect(page.locator(".read-table th")).to_have_text(["Time", "C", "D"])

    rows = (f"2024-05-14 08:{row:02}:00,{row}.5,{row % 7}.25,{row * 7 % 11}\n" for row in range(40))
    (path := tmp_path / "classes.csv").write_text("time,E,F,Class\n" + "".join(rows))
    upload_file(page, path)
    expect(page.get_by_role("button", name="The label")).to_be_visible()
    page.get_by_role("button", name="A tag").click()
    expect(page.locator(".read-table th")).to_have_text(["Time", "E", "F", "Class"])
