// Answers the renderer's first requests from the document (see app/web/index_page.py), and then restores `fetch`.
(() => {
  const originalFetch = window.fetch;
  const elements = new Map([...document.querySelectorAll("[data-response-to]")].map((each) => [each.dataset.responseTo, each]));

  window.fetch = async (url, options) => {
    const element = elements.get(url);
    if (!element) return originalFetch(url, options);
    element.remove();
    elements.delete(url);
    if (!elements.size) window.fetch = originalFetch;
    return new Response(element.textContent, { headers: { "Content-Type": "application/json" } });
  };
})();
