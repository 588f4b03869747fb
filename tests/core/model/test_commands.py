import json
import subprocess
import sys

import pandas as pd
import pytest
from click.testing import CliRunner

from plantmap.app.batch import scoring
from plantmap.app.cli import main
from plantmap.core import load, read_history
from plantmap.core.detectors import DETECTORS
from plantmap.core.io.export import write_csv
from plantmap.core.maps import MAPS
from plantmap.core.projections import PROJECTIONS
from plantmap.core.training.settings_validation import PRESETS
from tests.core.model.conftest import Reactor

pytestmark = pytest.mark.slow

FAULT = "=feed <b>too</b>_warm"


def run_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("commands")
    for name, seed in (("history", 1), ("shift", 2)):
        frame = Reactor.record(1900, seed, "feed too warm", fault_from=1600).to_frame().replace("feed too warm", FAULT)
        frame.iloc[100:103, 1:-1] = None
        frame.to_csv(directory / f"{name}.csv", sep=";", decimal=",", index=False)
    result = run_command("train", directory / "history.csv", "--out", directory / "unit.plantmap")
    assert "false alarms" in result.stdout
    return directory


def test_score_writes_what_the_api_gives(directory):
    files = [directory / "shift.csv", directory / "history.csv"]
    assert run_command("score", directory / "unit.plantmap", *files, "--out", directory / "scores.csv").exit_code == 0
    write_csv(load(directory / "unit.plantmap").score(read_history(files)), directory / "api.csv")
    assert (directory / "scores.csv").read_text("utf-8") == (directory / "api.csv").read_text("utf-8")
    scores = pd.read_csv(directory / "scores.csv", dtype=str, keep_default_na=False)
    assert len(scores) == 3800
    assert set(scores["abnormal"]) == {"0", "1", ""}
    assert "'" + FAULT in set(scores["state"])


def test_large_files_are_scored_as_small_ones_are_even_with_a_few_tags_each(directory, tmp_path, monkeypatch):
    model, frame = load(directory / "unit.plantmap"), read_history(directory / "shift.csv").to_frame()
    for number, tags in enumerate([model.tags[:7], *zip(model.tags[7:])]):
        frame[["time", *tags]].to_csv(tmp_path / f"{number}.csv", index=False)
    monkeypatch.setattr(scoring, "_MAX_JOINED_BYTES", 0)
    for files in (sorted(tmp_path.iterdir()), [directory / "shift.csv", directory / "history.csv"]):
        scores = pd.concat(scoring.score_files(model, files, {}), ignore_index=True)
        pd.testing.assert_frame_equal(scores, model.score(files))


def test_evaluate_prints_json_and_writes_a_page(directory):
    arguments = ("evaluate", directory / "unit.plantmap", directory / "shift.csv")
    assert (
        json.loads(run_command(*arguments, "--json", "--report", directory / "report.html").stdout)["by_label"]["f1"]
        > 0.95
    )
    page = (directory / "report.html").read_text("utf-8")
    assert "&lt;b&gt;too" in page and "<b>" not in page and "&gt; warm" not in page
    assert "Weighted F1 by envelope" in run_command(*arguments).stdout


def test_inspect(directory):
    assert json.loads(run_command("inspect", directory / "shift.csv", "--json").stdout)["missing_cells"] == 30
    assert "1,900 rows of 10 tags" in run_command("inspect", directory / "shift.csv").stdout


def test_options_override_the_config_file(directory):
    (directory / "unit.toml").write_text('detector = "partitioned"\nmap = "som"\n[shutdown]\ntag = "QF"\nbelow = 5')
    end = read_history(directory / "history.csv").times[500].isoformat()
    options = ("--config", directory / "unit.toml", "--detector", "pca", "--to", end, "--ignore", "h")
    run_command("train", directory / "history.csv", "--out", directory / "other.plantmap", *options)
    model = load(directory / "other.plantmap")
    assert (model.settings.detector, model.settings.map, model.settings.shutdown.below) == ("pca", "som", 5)
    assert model.states == ("normal",) and "h" not in model.tags


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train empty.csv --out new", "empty"),
        ("train absent.csv --out new", "absent.csv"),
        ("train history.csv --out history.csv", "being read"),
        ("train history.csv --out nowhere/new", "does not exist"),
        ("train shift.csv --out history.csv", "would be lost"),
        ("train history.csv --out new --detector magic", "Choose from dynamic"),
        ("train history.csv --out new --config absent.toml", "Cannot read absent.toml"),
        ("score unit.plantmap --out history.csv shift.csv", "would be lost"),
        ("score absent shift.csv --out unit.plantmap", "would be lost"),
        ("evaluate unit.plantmap --report history.csv shift.csv", "would be lost"),
        ("evaluate unit.plantmap other.csv", "tags are missing from other.csv"),
        ("score shift.csv shift.csv --out kept.csv", "not a Plantmap model"),
        ("score unit.plantmap shift.csv other.csv --out kept.csv", "tags are missing from other.csv"),
    ],
)
def test_an_error_is_one_line_and_loses_nothing(directory, monkeypatch, arguments, cause):
    monkeypatch.chdir(directory)
    for name, content in {"empty.csv": "", "other.csv": "a,b\n1,2\n3,4\n", "kept.csv": "kept"}.items():
        (directory / name).write_text(content)
    result = run_command(*arguments.split())
    assert result.exit_code == 1 and cause in result.stderr and len(result.stderr.splitlines()) == 1
    assert (directory / "kept.csv").read_text() == "kept" and not (directory / "new").exists()


def test_a_result_replaces_an_earlier_one_and_keeps_its_permissions(directory):
    arguments = (
        "score",
        directory / "unit.plantmap",
        directory / "shift.csv",
        "--out",
        out := directory / "private.csv",
    )
    assert "and 3 with no data" in run_command(*arguments).stdout
    out.chmod(0o600)
    mode = out.stat().st_mode
    assert run_command(*arguments).exit_code == 0 and out.stat().st_mode == mode


def test_evaluate_says_when_it_takes_rows_for_healthy(directory):
    arguments = ("evaluate", directory / "unit.plantmap", directory / "shift.csv")
    assert "1,900 rows come without a label column" in run_command(*arguments, "--ignore", "label").stdout


def test_the_help_names_every_choice():
    shown = run_command("train", "--help").stdout
    assert all("|".join(choices) in shown for choices in (DETECTORS, MAPS, PROJECTIONS, PRESETS))


def test_help_does_not_import_numpy():
    program = "from plantmap.app.cli import *; [main.get_command(None, name) for name in COMMANDS]; print(*sys.modules)"
    assert "numpy" not in subprocess.check_output([sys.executable, "-c", program], text=True).split()


def test_scoring_imports_nothing_that_only_training_needs(directory):
    program = "import sys; from plantmap.core import load; load(sys.argv[1]).score(sys.argv[2]); print(*sys.modules)"
    command = [sys.executable, "-c", program, directory / "unit.plantmap", directory / "shift.csv"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "numba" in imported and not {"umap", "sklearn", "hdbscan", "dash"} & set(imported)
