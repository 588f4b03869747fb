"""python -m benchmarks.first_movers [--development FILE.npz]"""

from collections import Counter
from pathlib import Path

import click
import pandas as pd

from benchmarks.accuracy.tep import TestRuns
from plantmap.app.web.pages.trends.time_range import ROWS_AFTER_ALARM, ROWS_BEFORE_ALARM
from plantmap.core import History, train
from plantmap.core.alarms import PROCESS, alarm_episodes
from plantmap.core.diagnosis.departures import rank_departures
from plantmap.core.model.model import Model
from plantmap.core.simulators import tennessee_eastman as tep

LISTED_COUNT = 3
# Model-labelled from the fault descriptions of Downs and Vogel (1993): the valve of the disturbed stream, and the
# first measurements of the disturbed quantity. Faults 3, 9 and 15 barely show, 13 has no location, and 16 to 20 are
# undisclosed.
_REACTOR_COOLING, _CONDENSER_COOLING = ("XMV10", "XMEAS21", "XMEAS9"), ("XMV11", "XMEAS22", "XMEAS11")
SOURCE_TAGS = {
    1: ("XMEAS23", "XMEAS25"),
    2: ("XMEAS24",),
    4: _REACTOR_COOLING,
    5: _CONDENSER_COOLING,
    6: ("XMV3", "XMEAS1"),
    7: ("XMV4", "XMEAS4"),
    8: ("XMEAS23", "XMEAS24", "XMEAS25"),
    10: ("XMEAS18",),
    11: _REACTOR_COOLING,
    12: _CONDENSER_COOLING,
    14: _REACTOR_COOLING,
}


def rank_tags(model: Model, run: History) -> dict[str, list[str]]:
    """Return each method's tags for the first process alarm after the fault's onset in `run`; none without an alarm."""
    result = model.stream().score_with_bands(run)
    alarms = alarm_episodes(result.scores)
    alarms = alarms[(alarms["kind"] == PROCESS) & (alarms["raised"] >= tep.ONSET)]
    if alarms.empty:
        return {}
    began, raised = alarms.iloc[0][["began", "raised"]]
    rows = slice(max(began - ROWS_BEFORE_ALARM + 1, 0), raised + ROWS_AFTER_ALARM)  # the span that Trends opens
    deviations = (run.values[:, model.baseline.monitored] - result.expected) / (result.upper - result.expected)
    departures = rank_departures(deviations.to_numpy()[rows], began - rows.start)
    suspects = [text.split("|")[:LISTED_COUNT] for text in result.scores["suspects"]]
    counts = Counter(tag for tags in suspects[began : rows.stop] for tag in tags if tag)
    return {
        "moved first": [model.monitored[departure.tag_index] for departure in departures],
        "suspects when raised": suspects[raised],
        "most frequent suspects": [tag for tag, _ in counts.most_common()],
    }


@click.command()
@click.option(
    "--development", type=click.Path(exists=True, path_type=Path), help="Runs to use instead of the test files."
)
def main(development: Path | None) -> None:
    """Count the Tennessee Eastman faults whose source is among the first three tags of each method."""
    runs = TestRuns.load_development(development) if development else TestRuns.load_standard()
    model = train(tep.training_run(0))
    rankings = {fault: rank_tags(model, runs.truncate_at_trip(fault)) for fault in SOURCE_TAGS}
    table = pd.DataFrame(
        {
            fault: {"source": " ".join(SOURCE_TAGS[fault])}
            | {method: " ".join(tags[:LISTED_COUNT]) for method, tags in ranking.items()}
            for fault, ranking in rankings.items()
        }
    ).T
    print(table.fillna("no alarm").to_string())
    for method in table.columns[1:]:
        first, listed = (
            sum(
                not set(SOURCE_TAGS[fault]).isdisjoint(ranking.get(method, [])[:count])
                for fault, ranking in rankings.items()
            )
            for count in (1, LISTED_COUNT)
        )
        print(f"{method}: among the first {LISTED_COUNT} in {listed} of {len(rankings)} faults, and first in {first}")


if __name__ == "__main__":
    main()
