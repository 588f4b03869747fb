import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from plantmap.core import InputError, ShutdownRule, explain, load, train
from plantmap.core.common.concurrency import limit_blas_threads
from plantmap.core.model import stream as streaming
from tests.core.model.conftest import Reactor
from tests.support.simulated_plants import add_bias, simulate_plant, train_with_som

pytestmark = pytest.mark.slow

COLUMNS = [
    "time",
    "abnormal",
    "index",
    "state",
    "confidence",
    "x",
    "y",
    "t2",
    "t2_limit",
    "spe",
    "spe_limit",
    "suspects",
    "bad_tags",
]


@pytest.fixture(scope="module")
def mixed_rows():
    """A fault, scattered lost readings, a frozen tag, an outage and a gap in time."""
    frame = Reactor.record(500, seed=5, fault="fouling", fault_from=150).to_frame().drop(columns="label")
    tags = list(Reactor.tags)
    frame[tags] = frame[tags].mask(np.random.default_rng(0).random((500, len(tags))) < 0.02)
    frame.loc[60:90, "TF"] = 320.01
    frame.loc[300:305, tags] = np.nan
    frame.loc[400:, "time"] += pd.Timedelta("1h")
    return frame


def assert_same(first, second):
    pd.testing.assert_frame_equal(first, second, check_dtype=False, atol=1e-8, rtol=1e-8)


def test_the_score_has_the_public_columns(labelled_model, mixed_rows):
    scores = labelled_model.score(mixed_rows)
    assert list(scores)[: len(COLUMNS)] == COLUMNS
    assert scores["time"].tolist() == mixed_rows["time"].tolist()
    judged = scores.dropna(subset="abnormal")
    assert ((judged["index"] > 1) == (judged["abnormal"] == 1)).all()
    assert ((judged["state"] != "normal") == (judged["abnormal"] == 1)).all()
    assert ((judged["suspects"] != "") == (judged["abnormal"] == 1)).all()
    assert judged["confidence"].between(0, 1).all()


def test_a_row_gets_the_same_result_alone_in_blocks_and_after_a_restart(labelled_model, mixed_rows):
    whole = labelled_model.score(mixed_rows)
    stream = labelled_model.stream()
    steps = pd.DataFrame([stream.step(row, row["time"]) for row in mixed_rows.to_dict("records")])
    assert_same(steps.astype({"abnormal": "Int64"}), whole)

    blocks, saved = [], None
    for start in range(0, len(mixed_rows), 50):
        stream = labelled_model.stream(saved)
        blocks.append(stream.score(mixed_rows[start : start + 50]))
        saved = stream.save()
    assert_same(pd.concat(blocks, ignore_index=True), whole)


def test_an_interrupted_block_can_be_scored_again(labelled_model, mixed_rows, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    untimed, stream = mixed_rows.drop(columns="time"), labelled_model.stream()
    stream.score(untimed[:200])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(streaming, "build_score_columns", interrupt)
        stream.score(untimed[200:])
    assert_same(stream.score(untimed[200:]), labelled_model.score(untimed)[200:].reset_index(drop=True))


def test_a_long_history_is_explained_as_it_is_scored_and_only_its_end_is_kept(labelled_model):
    history = Reactor.record(1500, seed=6, fault="fouling", fault_from=450)
    explanation, scored = explain(labelled_model, history), labelled_model.score(history).iloc[-1]
    assert (explanation.state, explanation.probabilities[explanation.state]) == (
        scored["state"],
        pytest.approx(scored["confidence"]),
    )
    assert "|".join(suspect.tag for suspect in explanation.suspects) == scored["suspects"]
    assert explanation.times.equals(history.times[500:]) and len(explanation.suspects[0].actual) == 1000
    with pytest.raises(InputError, match="no rows"):
        explain(labelled_model, history[:0])


def test_a_saved_model_scores_the_same(labelled_model, mixed_rows, tmp_path):
    labelled_model.save(tmp_path / "unit.plantmap")
    pd.testing.assert_frame_equal(load(tmp_path / "unit.plantmap").score(mixed_rows), labelled_model.score(mixed_rows))


def test_training_is_repeatable(tmp_path):
    history = Reactor.training_history()[:4]
    for name in "ab":
        train(history).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_columns_match_by_name(labelled_model, mixed_rows):
    assert_same(labelled_model.score(mixed_rows.assign(spare=1.0).iloc[:, ::-1]), labelled_model.score(mixed_rows))


def test_state_resets_between_files_and_at_gaps(labelled_model, mixed_rows):
    after_gap = labelled_model.score(mixed_rows[400:])
    # The current baseline and its open deviations continue across a gap. The trained baseline's filters restart.
    columns = ["state", "t2", "spe", "confidence"]
    assert_same(labelled_model.score(mixed_rows)[400:].reset_index(drop=True)[columns], after_gap[columns])
    assert_same(labelled_model.score([mixed_rows[:350], mixed_rows[400:]])[350:].reset_index(drop=True), after_gap)


def test_scoring_does_not_modify_the_frame(labelled_model, mixed_rows):
    frame = mixed_rows[list(Reactor.tags)].copy()
    labelled_model.score(frame)
    pd.testing.assert_frame_equal(frame, mixed_rows[list(Reactor.tags)])


def test_a_step_takes_status_text_for_missing(labelled_model):
    sample = dict(zip(Reactor.tags, Reactor(3).advance(1)[0], strict=True))
    result = labelled_model.stream().step(sample | {"T": "I/O Timeout", "QF": None})
    assert (result["state"], result["bad_tags"], result["time"]) == ("normal", "T|QF", 1)
    assert labelled_model.stream().step({})["abnormal"] is None


def test_a_step_reads_headings_as_a_file_does():
    history, live = (
        frame.add_prefix("R1|").add_suffix(" [°C]")
        for frame in (simulate_plant(300, 0), add_bias(simulate_plant(9, 1), "TI-103", 9))
    )
    model = train_with_som(history)
    result = model.stream().step(live.iloc[0], time=1_710_000_000)
    assert result["time"] == pd.Timestamp("2024-03-09 16:00Z")
    assert result["suspects"] == model.score(live)["suspects"][0]
    assert result["suspects"].split("|")[0] == "R1¦TI-103"
    assert explain(model, live).culprits == ("R1|TI-103",)


def test_a_file_of_another_unit_is_refused(labelled_model):
    with pytest.raises(InputError, match="10 of the model's 10 tags are missing"):
        labelled_model.score(simulate_plant(50, 0))


def test_the_shutdown_rule_never_fires_on_a_lost_tag():
    history = simulate_plant(800, 0)
    history.loc[100:300] *= 0.01
    model = train_with_som(history, shutdown=ShutdownRule("TI-100", below=5))
    assert model.score(add_bias(simulate_plant(100, 1), "TI-103", 2))["abnormal"].mean() > 0.9

    frame = simulate_plant(60, 2)
    frame.loc[10:19] *= 0.01
    frame.loc[30:34, "TI-100"] = np.nan
    frame.loc[35:39, "TI-100"] = -9999
    assert model.score(frame)["state"].tolist() == ["normal"] * 10 + ["shut down"] * 10 + ["normal"] * 40


def test_a_batch_on_two_threads_equals_small_blocks_on_one(labelled_model, mixed_rows):
    frame = pd.concat([mixed_rows.drop(columns="time")] * 20, ignore_index=True)
    stream = labelled_model.stream()
    blocks = [stream.score(frame[start : start + 250]) for start in range(0, len(frame), 250)]
    assert_same(pd.concat(blocks, ignore_index=True), labelled_model.score(frame))


def test_overlapping_callers_restore_the_blas_thread_limit():
    def get_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    first, second = limit_blas_threads(), limit_blas_threads()
    with threadpool_limits(2):
        before = get_thread_counts()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert get_thread_counts() == {1}
        assert get_thread_counts() == before


def test_a_time_in_unix_milliseconds_is_refused(labelled_model):
    with pytest.raises(InputError, match="not a time"):
        labelled_model.stream().step({}, time=1.7e12)
