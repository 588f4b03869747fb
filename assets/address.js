// Copies the parameters of each address writer (see app/web/components/address.py) into the browser's address.
(() => {
  const ATTRIBUTE = "data-address-parameters";
  let renderedAddress = null; // set while the address differs from the one that Dash last rendered

  const getAddress = () => location.pathname + location.search;

  function writeParameters(parameters) {
    const query = new URLSearchParams(location.search);
    const previousQuery = String(query);
    for (const [key, value] of Object.entries(parameters)) {
      const values = [value ?? []].flat().map(String);
      if (JSON.stringify(values) === JSON.stringify(query.getAll(key))) continue;
      query.delete(key);
      for (const item of values) query.append(key, item);
    }
    if (String(query) === previousQuery) return;
    renderedAddress ??= getAddress();
    history.pushState({}, "", `${location.pathname}?${query}`);
  }

  new MutationObserver((records) => {
    for (const { target } of records) writeParameters(JSON.parse(target.getAttribute(ATTRIBUTE)) ?? {});
  }).observe(document.documentElement, { subtree: true, attributeFilter: [ATTRIBUTE] });

  // dcc.Location has not seen the written addresses, so it would ignore a return to the one that it rendered.
  function renderOnReturn() {
    const isReturn = renderedAddress === getAddress();
    renderedAddress = null;
    if (isReturn) dash_clientside.set_props("address", { search: location.search });
  }
  for (const name of ["popstate", "_dashprivate_pushstate"]) addEventListener(name, renderOnReturn);
})();
