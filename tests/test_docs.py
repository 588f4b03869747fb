"""The manual's examples run, its links resolve, and it names every command and setting."""

import re
import shlex
import shutil
from dataclasses import fields
from pathlib import Path

import pytest
from click.testing import CliRunner

from plantmap.app.cli import COMMANDS, main
from plantmap.core import Settings, explain, load, read_history

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES_WITH_OTHER_EXAMPLES = ("architecture.md", "history.md")  # a fragment; one that the sealing tests run
API = (ROOT / "docs" / "api.md").read_text("utf-8")


def find_code_blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.fixture
def sample_directory(tmp_path, monkeypatch):
    """A directory with the sample files, also under the names that the examples use."""
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    shutil.copy("data/reactor.plantmap", "unit.plantmap")
    shutil.copy("data/reactor-shift.csv", "last-month.csv")
    read_history("last-month.csv").to_frame().assign(**{"FI-900": 1}).to_csv("export.csv", index=False)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_examples_run_and_links_resolve(page, sample_directory):
    if page.name not in PAGES_WITH_OTHER_EXAMPLES and (examples := find_code_blocks(page.read_text("utf-8"), "python")):
        model = load("unit.plantmap")
        names = {"model": model, "explanation": explain(model, read_history("last-month.csv")[:200])}
        for example in examples:
            exec(example, names)
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists()


@pytest.mark.slow
def test_the_command_examples_run(sample_directory):
    for line in find_code_blocks(API, "sh")[0].splitlines():
        result = CliRunner().invoke(main, shlex.split(line)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output


def test_every_command_and_setting_is_documented():
    assert not [name for name in [*COMMANDS, *(setting.name for setting in fields(Settings))] if f"`{name}`" not in API]


def test_the_readme_lists_every_page_and_ci_runs_its_test_command():
    readme = PAGES[0].read_text("utf-8")
    assert not [page.name for page in PAGES[1:] if page.relative_to(ROOT).as_posix() not in readme]
    assert find_code_blocks(readme, "sh")[1].strip() in (ROOT / ".ci" / "run").read_text("utf-8")
