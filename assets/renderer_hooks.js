// The request hooks that app/web/framework/callback_registry.py passes to DashRenderer.
window.plantmapRendererHooks = (() => {
  const pageNumberByRequest = new WeakMap();
  let pageNumber = 0;

  // Whether `outputs` would overwrite a field whose value the user has changed since `payload` was sent.
  const overwritesInput = (payload, outputs) =>
    (payload.state ?? []).some(
      ({ id, property, value }) =>
        property === "value" &&
        outputs?.[id]?.value !== undefined &&
        JSON.stringify(dash_component_api.getLayout(id)?.props.value) !== JSON.stringify(value),
    );

  return {
    request_pre(payload) {
      dispatchEvent(new CustomEvent("callback-requested", { detail: payload }));
      const trigger = document.getElementById(payload.inputs[0]?.id);
      if (trigger?.matches("#page .poller")) pageNumberByRequest.set(payload, pageNumber);
    },

    // Dash would apply a closed page's poll response to the next page's components, which have the same ids.
    // Their stores would then record as drawn what their plots never received.
    // A poll response is also dropped if it would undo the user's input; the next poll replaces it.
    request_post(payload, outputs) {
      if (payload.output.includes("page-slot.children")) pageNumber++;
      if (!pageNumberByRequest.has(payload)) return;
      if (pageNumberByRequest.get(payload) === pageNumber && !overwritesInput(payload, outputs)) return;
      for (const componentId of Object.keys(outputs ?? {})) delete outputs[componentId];
    },

    // `error` is undefined on success, a Response for an HTTP error status, and an Error otherwise.
    callback_resolved(callback, { error, payload }) {
      dispatchEvent(new CustomEvent("callback-resolved", { detail: { callback, error, payload } }));
    },
  };
})();
