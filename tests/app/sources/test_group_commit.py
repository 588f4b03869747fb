import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from plantmap.app.plant.sources import group_commit
from plantmap.app.plant.sources.group_commit import commit_in_group
from plantmap.core.common.errors import InputError
from tests.support.plant_fixtures import wait_until


def test_queued_writes_share_a_commit_and_one_that_fails_leaves_nothing(workspace):
    database, may_finish, thread_ids = workspace.database, threading.Event(), {}

    def add_unit(name):
        workspace.units.add(name)
        thread_ids[name] = threading.get_ident()
        may_finish.wait()
        if name == "bad":
            raise InputError("It failed after a write.")
        return name

    with ThreadPoolExecutor(4) as pool:
        futures = {}
        for name in ("first", "a", "bad", "b"):
            futures[name] = pool.submit(commit_in_group, database, partial(add_unit, name))
            wait_until(lambda: thread_ids and len(group_commit._queues[database]._writes) == len(futures))
        assert workspace.units.list_names() == []
        assert not any(future.done() for future in futures.values())
        may_finish.set()
        with pytest.raises(InputError, match="after a write"):
            futures.pop("bad").result()
        assert [future.result() for future in futures.values()] == ["first", "a", "b"]
    assert workspace.units.list_names() == ["first", "a", "b"]
    assert thread_ids["a"] == thread_ids["b"] != thread_ids["first"]
