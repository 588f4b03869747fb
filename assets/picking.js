// Converts a click or a key press on the map or a chart into the Live page's `selection`.
// Plotly's click event requires a hover that lasts until the button is released, and a refresh can end the hover.
(() => {
  const MAX_DISTANCE_PX = 18;
  const LIVE_BIAS_PX = 6; // prefer a live sample to the training points beneath it
  let press = null;

  function findNearestPoint(plot, event, ignoreY) {
    const { xaxis, yaxis } = plot._fullLayout;
    const box = plot.getBoundingClientRect();
    const scale = box.width / plot.offsetWidth; // see figures.css
    const x = (event.clientX - box.left) / scale - xaxis._offset;
    const y = (event.clientY - box.top) / scale - yaxis._offset;
    if (x < 0) return null;
    let best = { distance: ignoreY ? Infinity : MAX_DISTANCE_PX, selection: null };
    for (const trace of plot.data.filter((each) => each.meta)) {
      trace.customdata.forEach((value, point) => {
        if (value === null || (!ignoreY && trace.x[point] === null)) return;
        const deltaY = ignoreY ? 0 : yaxis.d2p(trace.y[point]) - y;
        const distance = Math.hypot(xaxis.d2p(trace.x[point]) - x, deltaY) - (trace.meta === "time" ? LIVE_BIAS_PX : 0);
        if (distance > best.distance) return;
        const selection = trace.meta === "example" ? { example: value, version: plot.layout.meta.version } : { time: value };
        best = { distance, selection };
      });
    }
    return best.selection;
  }

  addEventListener("pointerdown", (event) => {
    const frame = event.target.closest(".pick-nearest, .pick-time");
    const plot = frame?.querySelector(".js-plotly-plot");
    const isOnPlot = plot?._fullLayout && event.button === 0 && !event.target.closest(".modebar");
    press = isOnPlot ? { event, selection: findNearestPoint(plot, event, frame.matches(".pick-time")) } : null;
  }, true);

  addEventListener("pointerup", (event) => {
    const dragDistance = press && Math.hypot(event.clientX - press.event.clientX, event.clientY - press.event.clientY);
    if (press?.selection && dragDistance < 6) dash_clientside.set_props("selection", { data: press.selection });
    press = null;
  }, true);

  // Without a selection, any finite step selects the newest sample.
  function selectAdjacentSample(plot, current, steps) {
    const timestamps = plot.data.filter((trace) => trace.meta === "time").flatMap((trace) => trace.customdata);
    const times = [...new Set(timestamps)].filter((time) => time !== null);
    const currentIndex = current?.time === undefined ? -1 : times.findIndex((time) => time >= current.time);
    const targetIndex = currentIndex < 0 && Number.isFinite(steps) ? Infinity : currentIndex + steps;
    return times.length ? { time: times[Math.max(0, Math.min(targetIndex, times.length - 1))] } : null;
  }

  // Each taught state is represented by the training point nearest to its centre.
  function selectAdjacentState(plot, current, step) {
    const trace = plot.data.find((each) => each.meta === "example");
    if (!trace) return null;
    const names = [...new Set(trace.text)];
    const currentIndex = names.indexOf(trace.text[trace.customdata.indexOf(current?.example)]);
    const name = names.at(currentIndex < 0 ? Math.min(step, 0) : (currentIndex + step) % names.length);
    const points = [...trace.text.keys()].filter((point) => trace.text[point] === name);
    const [x, y] = [trace.x, trace.y].map((all) => points.reduce((sum, point) => sum + all[point], 0) / points.length);
    const getDistanceToCentre = (point) => Math.hypot(trace.x[point] - x, trace.y[point] - y);
    points.sort((a, b) => getDistanceToCentre(a) - getDistanceToCentre(b));
    return { example: trace.customdata[points[0]], version: plot.layout.meta.version };
  }

  addEventListener("keydown", (event) => {
    const plot = event.target.matches?.(".pick-nearest, .pick-time") && event.target.querySelector(".js-plotly-plot");
    if (!plot?.data || event.altKey || event.ctrlKey || event.metaKey) return;
    const current = dash_component_api.getLayout("selection").props.data;
    const stride = event.shiftKey ? 10 : 1;
    const timeSteps = { ArrowLeft: -stride, ArrowRight: stride, Home: -Infinity, End: Infinity, Enter: 0 }[event.key];
    const stateSteps = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    let selection = null;
    if (timeSteps !== undefined) selection = selectAdjacentSample(plot, current, timeSteps);
    else if (stateSteps) selection = selectAdjacentState(plot, current, stateSteps);
    if (!selection && event.key !== "Escape") return;
    event.preventDefault();
    dash_clientside.set_props("selection", { data: selection });
  });
})();
