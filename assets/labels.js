// Connects labels to Dash's dropdowns and sliders, which have no property for it. A dropdown's own aria-labelledby
// would hide its <label> from screen readers, and a slider's handle is not an element that a <label> can refer to.
setInterval(() => {
  for (const control of document.querySelectorAll(".dash-dropdown, .dash-slider-thumb")) {
    const controlId = control.closest(".dash-dropdown, .dash-slider-container").id;
    const label = document.querySelector(`label[for="${CSS.escape(controlId)}"]`);
    const labelledBy = control.ariaLabelledByElements ?? [];
    if (!label || labelledBy.includes(label)) continue;
    label.id ||= `label-${crypto.getRandomValues(new Uint32Array(1))}`;
    control.setAttribute("aria-labelledby", `${label.id} ${control.getAttribute("aria-labelledby") ?? ""}`);
  }
}, 1000);
