// Ticks each poller (see app/web/framework/callback_registry.py) after its previous response, and marks it stale
// when its request fails or times out. Requests are observed through the events in renderer_hooks.js.
(() => {
  const RESPONSE_TIMEOUT_MS = 5000; // a request without a response never clears its poller's busy flag
  const RETRY_INTERVAL_MS = 8000;
  const CHECK_INTERVAL_MS = 100;
  const pollerStates = new WeakMap();
  const failedPollers = new WeakSet();
  let tickCount = 0;
  let dragStartTime = -Infinity;

  // A redraw during a drag would cancel the zoom that the drag defines.
  addEventListener("pointerdown", ({ target }) => target.closest(".plot") && (dragStartTime = performance.now()), true);
  addEventListener("pointerup", () => (dragStartTime = -Infinity), true);

  // After an error response Dash clears the busy flag and leaves the panel's outdated content in place.
  addEventListener("callback-resolved", ({ detail: { callback, error } }) => {
    const poller = document.getElementById(callback.inputs[0]?.id);
    if (poller) error ? failedPollers.add(poller) : failedPollers.delete(poller);
  });

  function showConnectionLossTime(elapsedMs) {
    const timeZone = document.getElementById("time-zone").dataset.utcOffset ?? "+00:00"; // the server's offset
    const text = new Date(Date.now() - elapsedMs).toLocaleString("sv", { timeZone }); // as 2024-03-01 14:05:00
    document.getElementById("offline-since").textContent = text;
  }

  function updatePoller(poller, now) {
    const isBusy = poller.title === "busy";
    if (pollerStates.get(poller)?.isBusy !== isBusy) pollerStates.set(poller, { isBusy, changedAt: now, tickedAt: now });
    const state = pollerStates.get(poller);
    const isStale = failedPollers.has(poller) || (isBusy && now - state.changedAt > RESPONSE_TIMEOUT_MS);
    const hasBecomeStale = isStale && !poller.hasAttribute("data-silent");
    if (hasBecomeStale && poller.id === "header-poller") showConnectionLossTime(now - state.changedAt);
    poller.toggleAttribute("data-silent", isStale);

    const isDragging = poller.closest(".plot") && now - dragStartTime < RETRY_INTERVAL_MS;
    if (isDragging || now - state.tickedAt < (isBusy ? RETRY_INTERVAL_MS : poller.dataset.seconds * 1000)) return;
    state.tickedAt = now;
    dash_clientside.set_props(poller.id, { n_clicks: ++tickCount });
  }

  setInterval(() => {
    for (const poller of document.querySelectorAll(".poller")) updatePoller(poller, performance.now());
  }, CHECK_INTERVAL_MS);
})();
