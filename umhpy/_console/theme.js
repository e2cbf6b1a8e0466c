// Chooses the light or dark theme. This is not a module, so that it runs before the first render.
{
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const systemTheme = () => (system.matches ? "dark" : "light");
  /** @type {string | null} */
  let chosen = null;
  const apply = () => root.setAttribute("data-theme", chosen ?? systemTheme());
  /** @param {(storage: Storage) => void} use */
  const withStorage = (use) => {
    try {
      use(localStorage);
    } catch {
      // Storage is forbidden, so the choice lasts as long as the page.
    }
  };

  withStorage((storage) => {
    chosen = storage.getItem("umhpy theme");
  });
  apply();
  system.addEventListener("change", apply);
  addEventListener("switch-theme", () => {
    const other = root.dataset.theme === "dark" ? "light" : "dark";
    // Switching back to the system's theme follows the system again.
    chosen = other === systemTheme() ? null : other;
    withStorage((s) => (chosen ? s.setItem("umhpy theme", chosen) : s.removeItem("umhpy theme")));
    apply();
  });
}
