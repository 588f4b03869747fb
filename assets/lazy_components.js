// Resolves Dash's lazy components before the first page renders; app/web/index_page.py has loaded their scripts.
// React retries a suspended component at its lowest priority, so on a busy page it would be missing for seconds.
// Call it only before the renderer starts: a resolved component would render here, outside Dash's context.
window.plantmapResolveLazyComponents = () => {
  const root = ReactDOM.createRoot(document.createElement("div"));
  const elements = ["Dropdown", "Graph", "Slider"].map((key) => React.createElement(dash_core_components[key], { key }));
  ReactDOM.flushSync(() => root.render(elements)); // each starts its import, and suspends
  root.unmount();
};
