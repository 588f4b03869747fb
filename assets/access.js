// Dash shows nothing for a refused request. This redirects an expired session to sign-in, and shows any other error.
(() => {
  let isSigningOut = false;
  let isRedirecting = false;

  const showNotice = (message) => dash_clientside.set_props("notice", { children: `✕ ${message}`, is_open: true });

  function redirectToSignIn() {
    if (isRedirecting) return; // each further refusal would restart the navigation
    isRedirecting = true;
    const query = new URLSearchParams({ next: location.pathname + location.search, ended: "" });
    location.assign(isSigningOut ? "/sign-in" : `/sign-in?${query}`);
  }

  // A poll can be refused before the sign-out response arrives. The next user must not be returned to this page.
  addEventListener("submit", ({ target }) => (isSigningOut ||= target.matches("#account form")));

  addEventListener("callback-resolved", ({ detail: { error: response } }) => {
    if (!(response instanceof Response)) return;
    if (response.headers.has("WWW-Authenticate")) redirectToSignIn();
    else response.clone().json().then(({ error }) => error && showNotice(error), () => {});
  });
})();
