"""Each export in forms/ and forms-2/ gives the result in its directory's expected.json."""

import json
from pathlib import Path

import pytest

from plantmap.core.common.errors import InputError
from plantmap.core.history import Question, summarise
from plantmap.core.io.reader import read_history

FORMS = {
    name: (manifest.with_name(name), form)
    for manifest in sorted(Path(__file__).parent.glob("forms*/expected.json"))
    for name, form in json.loads(manifest.read_text(encoding="utf-8"))["files"].items()
}
ON_CHANGE_FORMS = ("long_on_change.csv", "long_path_staggered.csv", "long_location.csv", "sheet_per_tag.xlsx")


def test_all_forms_are_collected():
    assert len(FORMS) == 65


@pytest.mark.parametrize("name", FORMS)
def test_form_gives_expected_result(name):
    path, form = FORMS[name]
    answer = {option: "day" if value == "day first" else value for option, value in form.get("answer", {}).items()}
    if form["outcome"] != "read":
        with pytest.raises(InputError) as caught:
            read_history(path, name="upload")
        message = str(caught.value)
        assert message.startswith("upload: ")
        for phrases in form["message_must_convey"]:
            assert any(phrase.lower() in message.lower() for phrase in phrases), message
        assert isinstance(caught.value, Question) == (form["outcome"] == "ask")
        if form["outcome"] == "refuse":
            return
        assert answer[caught.value.option] in caught.value.choices
        assert "--" + caught.value.option.replace("_", "-") in message
    history = read_history(path, **answer)
    summary = json.loads(json.dumps(summarise(history), allow_nan=False))
    for field, expected in form["expect"].items():
        assert summary[field] == (pytest.approx(expected, abs=1e-6) if field == "sums" else expected), field
    assert history.on_change == (name in ON_CHANGE_FORMS)
