// Plays a past alarm on Live's map: the one that holds the selected sample, or else the latest.
// The path is already in the figure, so playback moves an element over it and sends no request.
(() => {
  const DURATION_MS = 7000;
  let animationFrame = null;

  // Return the point indices of one alarm in `trace`, in which null separates the alarms.
  function findEpisode(trace, selectedTime) {
    const episodes = [[]];
    trace.customdata.forEach((time, point) => {
      if (time === null) episodes.push([]);
      else if (trace.x[point] !== null) episodes.at(-1).push(point);
    });
    const playable = episodes.filter((points) => points.length > 1);
    const isSelected = (points) => trace.customdata[points[0]] <= selectedTime && selectedTime <= trace.customdata[points.at(-1)];
    return playable.findLast(isSelected) ?? playable.at(-1);
  }

  function stopPlayback() {
    cancelAnimationFrame(animationFrame);
    animationFrame = null;
    document.getElementById("map-playhead")?.removeAttribute("data-label");
    document.getElementById("map-play")?.setAttribute("aria-pressed", "false");
  }

  function startPlayback(button) {
    const plot = document.querySelector("#map .js-plotly-plot");
    const trace = plot?.data?.find((each) => each.meta === "alarm");
    const points = trace && findEpisode(trace, dash_component_api.getLayout("selection").props.data?.time);
    if (!points) return;
    const [xs, ys, labels] = [trace.x, trace.y, trace.text].map((values) => points.map((point) => values[point]));
    const playhead = document.getElementById("map-playhead");
    const startTime = performance.now();
    button.setAttribute("aria-pressed", "true");

    function drawFrame() {
      const position = ((performance.now() - startTime) / DURATION_MS) * (points.length - 1);
      if (position >= points.length - 1 || !plot.isConnected) return stopPlayback();
      const index = Math.floor(position);
      const interpolate = (values) => values[index] + (position - index) * (values[index + 1] - values[index]);
      const { xaxis, yaxis } = plot._fullLayout;
      playhead.style.left = `${(100 * (xaxis._offset + xaxis.d2p(interpolate(xs)))) / plot.offsetWidth}%`;
      playhead.style.top = `${(100 * (yaxis._offset + yaxis.d2p(interpolate(ys)))) / plot.offsetHeight}%`;
      // Plotly's text is HTML-escaped; a parsed document is inert.
      playhead.dataset.label = new DOMParser().parseFromString(labels[index], "text/html").body.textContent;
      animationFrame = requestAnimationFrame(drawFrame);
    }
    drawFrame();
  }

  addEventListener("click", (event) => {
    const button = event.target.closest("#map-play");
    if (!button) return;
    if (animationFrame === null) startPlayback(button);
    else stopPlayback();
  });
})();
