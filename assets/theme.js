// The colour theme follows the system setting until the header's button overrides it.
(() => {
  const root = document.documentElement;
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const setTheme = (theme) => Object.assign(root.dataset, { theme, bsTheme: theme });
  setTheme(localStorage.getItem("plantmap-theme") ?? systemTheme);

  document.addEventListener("click", (event) => {
    if (event.target.id !== "theme") return;
    setTheme(root.dataset.theme === "dark" ? "light" : "dark");
    localStorage.setItem("plantmap-theme", root.dataset.theme);
  });
})();
