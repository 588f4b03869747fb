import math
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.plant_fixtures import add_unit, store_samples


def scrape_metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(each.name, *sorted(each.labels.values())): each.value for family in families for each in family.samples}


def test_metrics_follow_a_unit_from_silence_to_an_alarm(app, client, workspace, reactor_model, readings):
    name = 'a "quoted" \\ unit'
    unit = add_unit(workspace, name, reactor_model, "http")
    before = scrape_metrics(client)
    assert math.isnan(before["plantmap_data_age_seconds", name])
    assert (before["plantmap_watched", name], before["plantmap_state", name, "no data"]) == (0, 1)

    store_samples(workspace, unit, readings)
    assert scrape_metrics(client)["plantmap_scoring_lag_seconds", name] > 0

    app.config["PLANT"].scorer.score_round()
    after = scrape_metrics(client)
    assert after["plantmap_samples_total", name] == len(readings)
    assert after["plantmap_scoring_lag_seconds", name] == 0
    assert (after["plantmap_alarms_open", name], after["plantmap_state", name, "fault"]) == (1, 1)
    assert after["plantmap_index", name] > 1

    app.config["PLANT"].source_supervisor.problems[name] = "The broker does not answer."
    lost = scrape_metrics(client)
    assert (after["plantmap_source_up", name], lost["plantmap_source_up", name]) == (1, 0)
    assert math.isnan(lost["plantmap_index", name])


def test_every_metric_is_documented(client, unit):
    page = (Path(__file__).parents[3] / "docs/deployment.md").read_text("utf-8")
    names = {name for name, *_ in scrape_metrics(client) if name.startswith("plantmap")}
    assert {name for name in names if f"`{name}`" not in page} == set()


def test_health_is_open_and_names_no_unit(public_app, unit):
    assert list(public_app.test_client().get("/healthz").json) == ["status"]
