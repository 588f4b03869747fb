import pytest

from plantmap.app.web.components.form_merge import merge_form_values
from plantmap.core.common.errors import InputError

LOADED = {"on_delay": 3, "off_delay": 10}


def test_changes_to_different_fields_are_both_kept():
    merged = merge_form_values(LOADED, LOADED | {"on_delay": 5}, LOADED | {"off_delay": 20})
    assert merged == {"on_delay": 5, "off_delay": 20}


def test_only_different_changes_to_one_field_conflict():
    submitted = LOADED | {"on_delay": 5}
    assert merge_form_values(LOADED, submitted, submitted) == submitted
    with pytest.raises(InputError, match="changed on delay"):
        merge_form_values(LOADED, submitted, LOADED | {"on_delay": 4})
