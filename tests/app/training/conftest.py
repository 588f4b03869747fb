import io

import pytest

from tests.app.web.conftest import app, client, client_as, public_app  # noqa: F401
from tests.support.plant_fixtures import reactor_model, readings, unit, workspace  # noqa: F401


@pytest.fixture
def add_file(workspace):  # noqa: F811
    def add(name, text):
        upload = workspace.uploads.add(name, io.BytesIO(text.encode()))
        upload.read_history()
        return upload

    return add
