"""An OPC UA subscription, on asyncua's service level, which exposes keep-alives and revised parameters."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from itertools import batched, count
from typing import Any

from plantmap.app.plant.sources.opcua.monitored_tags import SEVERITY_MASK, MonitoredTags, convert_to_micros
from plantmap.app.plant.sources.rows.cadence import SECOND
from plantmap.app.plant.storage.database import EARLIEST

PUBLISHING_SECONDS, KEEPALIVE_COUNT = 0.125, 2  # Some servers allow no lower count.
MAX_SAMPLING_SECONDS = 0.5
QUEUE_SIZE = 100  # Changes of one tag that the server keeps between two publications.
_MIN_OFFSET_COUNT, _MAX_OFFSET_COUNT = 8, 40
_TICK_SECONDS = 0.25


class SubscriptionFullError(Exception):
    """The server refused an item of one unit, because the subscription has `item_count` items of several."""

    def __init__(self, item_count: int) -> None:
        super().__init__(f"The server allows only {item_count} monitored items in a subscription.")
        self.item_count = item_count


class Subscription:
    """Passes the changes that `client` receives to the `MonitoredTags` of each unit."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self.published_at = time.monotonic()
        self.publishing_seconds = self.keepalive_seconds = PUBLISHING_SECONDS
        self.failure = ""
        self._id = 0
        self._item_ids: dict[MonitoredTags, list[int]] = {}  # The server's ids.
        self._targets: dict[int, tuple[MonitoredTags, int]] = {}  # The unit's tags and the column, by client handle.
        self._handles = count(1)
        self._sequence_number: int | None = None
        self._request_time = EARLIEST  # Just before the outstanding publish request was sent.
        self._publish_time = EARLIEST  # Of the latest message.
        self._clock_offsets: deque[int] = deque(maxlen=_MAX_OFFSET_COUNT)
        self._silent_seconds = 0.0  # Since the latest message.
        self._silence_timer: asyncio.TimerHandle | None = None

    async def create(self) -> None:
        from asyncua import ua

        # A keep-alive proves that quiet tags have not changed.
        parameters = ua.CreateSubscriptionParameters(
            RequestedPublishingInterval=1000 * PUBLISHING_SECONDS,
            RequestedLifetimeCount=2000,
            RequestedMaxKeepAliveCount=KEEPALIVE_COUNT,
            MaxNotificationsPerPublish=10_000,
            PublishingEnabled=True,
        )
        result = await self.client.uaclient.create_subscription(parameters, self._on_publish)
        self._id, self.publishing_seconds = result.SubscriptionId, result.RevisedPublishingInterval / 1000
        self.keepalive_seconds = self.publishing_seconds * max(result.RevisedMaxKeepAliveCount, 1)

    async def monitor_nodes(self, tags: MonitoredTags, node_ids: Mapping[int, Any], batch_size: int) -> None:
        """Monitor the value of each of `node_ids`, by column of `tags`, with `batch_size` nodes in a request."""
        from asyncua import ua

        sampling_interval = 1000 * min(tags.period / 4, MAX_SAMPLING_SECONDS)
        item_ids = self._item_ids.setdefault(tags, [])
        for columns in batched(node_ids, batch_size, strict=False):
            targets = {next(self._handles): (tags, column) for column in columns}
            self._targets |= targets
            requests = [
                ua.MonitoredItemCreateRequest(
                    ua.ReadValueId(node_ids[column], ua.AttributeIds.Value),
                    ua.MonitoringMode.Reporting,
                    ua.MonitoringParameters(
                        ClientHandle=handle,
                        SamplingInterval=sampling_interval,
                        QueueSize=QUEUE_SIZE,
                        DiscardOldest=True,
                    ),
                )
                for handle, (_, column) in targets.items()
            ]
            parameters = ua.CreateMonitoredItemsParameters(self._id, ua.TimestampsToReturn.Both, requests)
            results = await self.client.uaclient.create_monitored_items(parameters)
            for handle, column, result in zip(targets, columns, results, strict=True):
                if result.StatusCode.value & SEVERITY_MASK:
                    tags.refusals[column] = result.StatusCode.name
                    del self._targets[handle]
                    continue
                item_ids.append(result.MonitoredItemId)
                tags.refusals.pop(column, None)
                tags.sampling_seconds[column] = result.RevisedSamplingInterval / 1000
                min_interval = max(tags.period, tags.sampling_seconds[column])
                if result.RevisedQueueSize <= 1 and self.publishing_seconds > min_interval:
                    tags.unqueued.add(column)
            item_count = sum(map(len, self._item_ids.values()))
            is_full = any(result.StatusCode.value == ua.StatusCodes.BadTooManyMonitoredItems for result in results)
            if is_full and item_count > len(item_ids):
                raise SubscriptionFullError(item_count)

    async def remove_tags(self, tags: MonitoredTags, batch_size: int) -> None:
        """Stop monitoring `tags`. The server is told only if other units remain, and the link works."""
        from asyncua import ua

        item_ids = self._item_ids.pop(tags, [])
        self._targets = {handle: target for handle, target in self._targets.items() if target[0] is not tags}
        with suppress(ConnectionError, TimeoutError, ua.UaError):
            for batch in batched(item_ids if self._item_ids else (), batch_size, strict=False):
                parameters = ua.DeleteMonitoredItemsParameters(self._id, list(batch))
                await self.client.uaclient.delete_monitored_items(parameters)

    def _on_publish(self, result: Any) -> None:
        from asyncua import ua

        wall_time, message = time.time_ns() // 1000, result.NotificationMessage
        data_values: dict[MonitoredTags, list[tuple[int, Any]]] = defaultdict(list)
        # A keep-alive has the number of the next message with data.
        if self._sequence_number not in (None, 2**32, message.SequenceNumber):
            self.failure = "lost a notification"
        if message.NotificationData:
            self._sequence_number = message.SequenceNumber + 1
        for notification in message.NotificationData or ():
            if isinstance(notification, ua.StatusChangeNotification):
                self.failure = f"ended the subscription ({notification.Status.name})"
            elif isinstance(notification, ua.DataChangeNotification):
                for item in notification.MonitoredItems:
                    if target := self._targets.get(item.ClientHandle):
                        data_values[target[0]].append((target[1], item.Value))
        if (overdue_seconds := self._silent_seconds - self.keepalive_seconds) > 0:
            for tags in self._item_ids:
                tags.mark_silence(overdue_seconds, wall_time)
        self._count_silence(0.0)
        for tags, values in data_values.items():
            tags.add_values(values, wall_time)
        self._update_publish_time(message, wall_time)
        if not result.MoreNotifications:
            for tags in self._item_ids:
                tags.mark_published(self._publish_time)
        self._request_time, self.published_at = wall_time, time.monotonic()

    def _count_silence(self, seconds: float) -> None:
        """Set the server's silence to `seconds`, and keep counting in ticks, so that a stall of this loop adds one."""
        if self._silence_timer:
            self._silence_timer.cancel()
        self._silent_seconds, loop = seconds, asyncio.get_running_loop()
        self._silence_timer = loop.call_later(_TICK_SECONDS, self._count_silence, seconds + _TICK_SECONDS)

    def _update_publish_time(self, message: Any, wall_time: int) -> None:
        """Estimate when `message`, which arrived at `wall_time`, was built, however long it then waited.

        That is after its request was sent. The smallest recent offset from the server's publish time to the arrival
        converts the former to Plantmap's clock, with an error of one network delay. Some servers give a keep-alive no
        publish time, but it follows the previous message by the keep-alive interval.
        """
        bounds = [self._request_time]
        if not message.NotificationData:
            bounds.append(self._publish_time + round(self.keepalive_seconds * SECOND))
        if message.PublishTime and (server_time := convert_to_micros(message.PublishTime)) > 0:
            self._clock_offsets.append(wall_time - server_time)
            if len(self._clock_offsets) >= _MIN_OFFSET_COUNT:
                bounds.append(server_time + min(self._clock_offsets))
        self._publish_time = min(max(bounds), wall_time)
