import asyncio
import math
import threading
import time

import numpy as np
import psutil
import pytest

from plantmap.app.plant.sources import connection
from plantmap.app.plant.sources.config import SourceSetup
from plantmap.app.plant.sources.opcua import shared_session, subscription
from plantmap.app.plant.sources.opcua.clock import Change, SubscriptionClock
from plantmap.app.plant.sources.opcua.nodes import AddressSpace
from plantmap.app.plant.sources.opcua.session import UnconfirmedCertificateError
from plantmap.app.plant.sources.rows import assembly
from plantmap.app.plant.sources.rows.cadence import SECOND
from plantmap.app.plant.sources.setup import accept_new_certificate, change_source
from plantmap.core.common.errors import InputError
from plantmap.core.simulators.reactor import Reactor
from testkit.servers import PASSWORD, USER, OpcUaServer, create_certificate
from tests.support.plant_fixtures import START, STEP


@pytest.fixture
def server(tmp_path):
    yield (server := OpcUaServer(tmp_path / "opcua"))
    server.kill()


@pytest.fixture
def values(readings):
    """The first row, with one tag under a similar name and one under a name that must be mapped."""
    names = {"TCF": "t_cf", "QC": "FI-7"}
    return {names.get(tag, tag): value for tag, value in zip(Reactor.tags, readings[0].tolist(), strict=True)}


def count_sessions():
    return sum(thread.name == "opcua" for thread in threading.enumerate())


@pytest.mark.slow
@pytest.mark.parametrize("maker", ["asyncua", "node-opcua"])
def test_a_secure_server_is_read_through_bad_quality_a_wrong_clock_and_a_crash(
    server, start_unit, try_source, values, readings, maker, caplog
):
    server.start(values, secure=True, maker=maker)
    with pytest.raises(UnconfirmedCertificateError) as refusal:
        try_source(server.address, USER, "wrong")
    with pytest.raises(InputError, match="refused the user name or password"):
        try_source(server.address, USER, "wrong", fingerprint=refusal.value.fingerprint.lower())
    result = try_source(server.address, USER, PASSWORD)
    assert "Encrypted" in result.summary
    assert (result.matched["TCF"], result.matched["T"], "QC" in result.matched) == ("Plant/t_cf", "Plant/T", False)

    unit = start_unit(server.address.replace("//", f"//{USER}:{PASSWORD}@"), tags={"QC": "ns=1;s=FI-7"})
    rows = unit.wait_for_rows(2)
    np.testing.assert_array_equal(rows.values[:2], readings[[0, 0]])
    assert set(np.diff(rows.microseconds)) == {STEP}
    server.write("T", 400, good=False)
    unit.wait_for_value("T", None)
    server.write("T", 401, seconds=time.time() + 50)
    unit.wait_for_value("T", 401)
    unit.wait_for_notice("clock is wrong: T")
    assert set(np.diff(unit.read_rows().microseconds)) == {STEP}

    server.kill()
    unit.wait_for_outage("cannot be reached")
    row_count = len(unit.read_rows())
    server.start(values | {"T": 402.0}, secure=True, maker=maker)
    unit.wait_for_value("T", 402)
    times = unit.read_rows().microseconds
    assert times[row_count] - times[row_count - 1] > STEP
    assert times[-1] < time.time() * SECOND
    assert set(unit.read_values("T")[row_count:]) == {402}
    assert PASSWORD not in caplog.text


@pytest.mark.slow
def test_a_pinned_server_cannot_change_its_certificate_or_drop_encryption(
    server, start_unit, try_source, workspace, values, tmp_path
):
    server.start(values, secure=True)
    with pytest.raises(InputError, match="another certificate"):
        try_source(server.address, USER, PASSWORD, certificate=create_certificate(tmp_path))
    with pytest.raises(InputError, match="needs a user name"):
        try_source(server.address)  # This pins the certificate, but does not confirm it.
    unit = start_unit(server.address, user=USER, password=PASSWORD)
    unit.wait_for_outage("unconfirmed certificate")
    accept_new_certificate(workspace, unit.unit, "a test")
    unit.wait_for_rows(1)

    server.kill()
    create_certificate(server.directory)
    server.start(values, secure=True)
    unit.wait_for_outage("another certificate")
    with pytest.raises(InputError, match="No such certificate"):
        accept_new_certificate(workspace, unit.unit, "a test", "0" * 64)
    accept_new_certificate(workspace, unit.unit, "a test")
    assert "Encrypted" in try_source(server.address, USER, PASSWORD).summary

    server.kill()
    server.start(values)
    unit.wait_for_outage("offers no encryption")
    assert "not encrypted" in try_source(server.address, unencrypted=True).summary


@pytest.mark.slow
def test_an_untrusted_client_certificate_is_reported(server, try_source, values):
    server.start(values, secure=True, maker="node-opcua", trusts_clients=False)
    with pytest.raises(InputError, match="does not trust Plantmap's certificate"):
        try_source(server.address)


@pytest.mark.slow
def test_a_mapping_survives_reordered_namespaces_and_a_missing_tag_blocks_no_other(
    server, start_unit, try_source, workspace, monkeypatch
):
    monkeypatch.setitem(connection.DEFAULT_PORTS, "opc.tcp", server.port)
    ours, other = dict.fromkeys(Reactor.tags[:-1], 1.0), dict.fromkeys(Reactor.tags[:-1], 2.0)
    server.start({}, machines={"ours": ours, "other": {}})
    tags = {"T": "ns=2;s=T", "CA": "nsu=urn:test:ours;s=CA"}
    assert try_source("opc.tcp://127.0.0.1", tags=tags).matched.items() >= (tags | {"h": "ours/h"}).items()
    unit = start_unit("opc.tcp://127.0.0.1", tags=tags)
    unit.wait_for_notice(f"Not found on the server: {Reactor.tags[-1]}.")

    async def browse_forever(_):
        await asyncio.Event().wait()

    monkeypatch.setattr(AddressSpace, "browse_variables", browse_forever)
    server.kill()
    unit.wait_for_outage("cannot be reached")
    row_count = len(unit.read_rows())
    server.start({}, machines={"other": other, "ours": ours})
    assert set(unit.wait_for_rows(row_count + 2).values[:, :-1].flat) == {1}
    changed, _ = change_source(workspace, unit.reload(), SourceSetup("opc.tcp://127.0.0.1", tags=tags), "a test")
    assert changed.source_offset["nodes"]["T"]["node"] == "nsu=urn:test:ours;s=T"


@pytest.mark.slow
def test_limits_are_honoured_and_unusable_nodes_and_overflows_are_reported(
    server, start_unit, try_source, values, monkeypatch
):
    monkeypatch.setattr(subscription, "QUEUE_SIZE", 2)
    monkeypatch.setattr(subscription, "MAX_SAMPLING_SECONDS", 0)  # The server then queues every write.
    limits = {"maxNodesPerRead": 3, "maxNodesPerBrowse": 2, "maxMonitoredItemsPerCall": 3}
    server.start(values | {"h": "High"}, maker="node-opcua", operationLimits=limits, samplingIntervals={"CA": 1000})
    tags = {"QC": "ns=1;s=Plant"}
    expected = ["Not a number: h.", "Refused by the server: QC (BadAttributeIdInvalid)."]
    assert try_source(server.address, tags=tags).problems == expected
    unit = start_unit(server.address, tags=tags)
    for notice in ("Not a number, so missing: h.", expected[1], "samples only every 1 s: CA."):
        unit.wait_for_notice(notice)
    assert np.isnan(unit.wait_for_rows(1).values[0]).sum() == 2
    for value in range(50):
        server.write("T", value)
        time.sleep(0.02)  # node-opcua merges writes that come at once.
    unit.wait_for_value("T", 49)
    unit.wait_for_notice("queue overflowed, so some values are missing: T.")


@pytest.mark.slow
def test_rows_of_quiet_tags_close_without_a_grace_period(server, start_unit, values, monkeypatch):
    monkeypatch.setattr(assembly, "GRACE_SECONDS", 3600)
    server.start(values)
    start_unit(server.address).wait_for_rows(3)


@pytest.mark.slow
def test_no_value_is_held_while_the_server_is_frozen(server, start_unit, values):
    server.start(values)
    unit, process = start_unit(server.address), psutil.Process(server.process.pid)
    unit.wait_for_rows(2)
    process.suspend()
    start = time.time() * SECOND
    server.write("T", 400)
    time.sleep(2.5)
    end = time.time() * SECOND
    process.resume()
    unit.wait_for_value("T", 400)
    unit.wait_for_value("CA", values["CA"])
    rows = unit.read_rows()
    frozen_values = rows.values[(start < rows.microseconds) & (rows.microseconds < end - STEP)]
    assert len(frozen_values) >= 3 and np.isnan(frozen_values).all()


@pytest.mark.slow
def test_a_stall_of_plantmap_itself_loses_no_value(server, start_unit, values):
    server.start(values)
    unit = start_unit(server.address)
    row_count = len(unit.wait_for_rows(1))

    async def block_event_loop():
        time.sleep(2)

    (session,) = shared_session._joinable_sessions.values()
    session.call(block_event_loop())
    assert not np.isnan(unit.wait_for_rows(row_count + 5).values[:, Reactor.tags.index("T")]).any()


@pytest.mark.slow
def test_units_share_a_session_and_keep_their_own_tags(server, start_unit, values):
    server.start(values | {"other": 5.0})
    first, second = start_unit(server.address), start_unit(server.address, "two", tags={"T": "Plant/other"})
    server.write("T", 400)
    first.wait_for_value("T", 400)
    second.wait_for_value("T", 5)
    assert count_sessions() == 1

    unmapped = start_unit(server.address, "three", tags={tag: f"ns=1;s=absent {tag}" for tag in Reactor.tags})
    unmapped.wait_for_outage("none of the model's tags")
    unmapped.pause()
    first.pause()
    server.write("T", 401)
    server.write("other", 6)
    second.wait_for_value("T", 6)
    first.resume()
    first.wait_for_value("T", 401)
    assert count_sessions() == 1
    assert set(second.read_values("T")) == {5, 6}
    assert set(np.diff(second.read_rows().microseconds)) == {STEP}

    server.kill()
    for unit in (first, second):
        unit.wait_for_outage("cannot be reached")
    server.start(values | {"T": 402.0, "other": 7.0})
    first.wait_for_value("T", 402)
    second.wait_for_value("T", 7)
    for unit in (first, second):
        unit.pause()
    assert count_sessions() == 0


@pytest.mark.slow
def test_units_that_exceed_a_subscriptions_item_limit_get_further_sessions(server, start_unit, values):
    server.start(values, maker="node-opcua", maxMonitoredItemsPerSubscription=2 * len(values) + 3)
    units = [start_unit(server.address, f"unit {index}", tags={"QC": "Plant/FI-7"}) for index in range(4)]
    for unit in units:
        assert not np.isnan(unit.wait_for_rows(2).values).any()
    assert count_sessions() == 2


def test_changes_before_a_queue_overflow_are_missing():
    clock = SubscriptionClock(1, 1.0)
    clock.advance(START)
    readings = clock.timestamp_changes([Change(0, 5, START + 3 * SECOND, follows_loss=True)], START + 4 * SECOND)
    np.testing.assert_array_equal(readings, [(START + 1, 0, math.nan), (START + 3 * SECOND, 0, 5)])


@pytest.mark.parametrize(("skew", "speed"), [(50, 1), (-50, 1), (3600, 1), (0, 30)])
def test_source_timestamps_move_the_rows_only_in_a_simulation(skew, speed):
    clock = SubscriptionClock(2, 10.0)
    for second in range(10):
        wall_time, source_time = START + second * SECOND, START + (skew + speed * second) * SECOND
        readings = clock.timestamp_changes([Change(column, 0, source_time) for column in (0, 1)], wall_time)
        clock.advance(wall_time - SECOND // 2)
    assert [reading[0] for reading in readings] == [wall_time if speed == 1 else source_time] * 2
