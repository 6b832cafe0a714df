// Light or dark: as the system has it, unless the other was chosen here.

const CHOICE = "turnlog.theme";

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(CHOICE) ?? "";
}

export function switchTheme() {
  const isDark = matchMedia("(prefers-color-scheme: dark)").matches;
  if (localStorage.getItem(CHOICE)) localStorage.removeItem(CHOICE);
  else localStorage.setItem(CHOICE, isDark ? "light" : "dark");
  applyTheme();
}
