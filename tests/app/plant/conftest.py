from tests.support.mailbox import mailbox  # noqa: F401
from tests.support.plant_fixtures import reactor_model, readings, unit, workspace  # noqa: F401
