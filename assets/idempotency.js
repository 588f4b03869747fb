// Gives each request that a click or Enter triggers an idempotency key (see app/web/framework/idempotency.py).
// A request reuses the previous key if it belongs to the same gesture, such as a double click, or if it has the same
// field values as a request that is still pending.
(() => {
  const DOUBLE_PRESS_MS = 500;
  const CLICK_PROPERTIES = ["n_clicks", "n_submit", "submit_n_clicks"];
  const lastRequestByCallback = new Map();
  let gestureNumber = 0;
  let firstClickedButton = null;
  let lastKeyEvent = null;

  function handleClick(event) {
    const button = event.target.closest("button");
    if (event.detail === 1 || !event.isTrusted) {
      gestureNumber++;
      firstClickedButton = button;
    } else if (event.detail > 1 && button && button !== firstClickedButton) {
      // The first click moved another button under the pointer.
      event.stopPropagation();
      event.preventDefault();
    }
  }

  function handleKeyDown(event) {
    const isDoublePress = event.key === lastKeyEvent?.key && event.timeStamp - lastKeyEvent.timeStamp < DOUBLE_PRESS_MS;
    if (!event.repeat && !isDoublePress) gestureNumber++;
    lastKeyEvent = event;
  }

  addEventListener("click", handleClick, true);
  addEventListener("keydown", handleKeyDown, true);
  addEventListener("input", () => gestureNumber++, true);

  addEventListener("callback-requested", ({ detail: payload }) => {
    const isClicked = ({ property, value }) =>
      value > 0 && CLICK_PROPERTIES.includes(property) && payload.changedPropIds.some((id) => id.endsWith(`.${property}`));
    if (!payload.inputs.flat().some(isClicked) || document.getElementById(payload.inputs[0].id)?.matches(".poller")) return;
    const last = lastRequestByCallback.get(payload.output);
    const [trigger, state] = [String(payload.changedPropIds), JSON.stringify(payload.state)];
    const isRepeat = last?.trigger === trigger && (last.gestureNumber === gestureNumber || (last.isPending && last.state === state));
    // crypto.randomUUID needs a secure context.
    payload.idempotencyKey = isRepeat ? last.payload.idempotencyKey : crypto.getRandomValues(new Uint32Array(4)).join("-");
    lastRequestByCallback.set(payload.output, { payload, trigger, state, gestureNumber, isPending: true });
  });

  addEventListener("callback-resolved", ({ detail: { callback, payload } }) => {
    const last = lastRequestByCallback.get(callback.output);
    if (last && last.payload === payload) last.isPending = false;
  });
})();
