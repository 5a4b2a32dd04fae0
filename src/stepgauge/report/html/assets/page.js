// The theme switch, copying a command, and what the other scripts share.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

/** A new element with these properties and children. A string becomes text, never markup. */
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Whether a text holds every word of a search. */
function matches(text, search) {
  const folded = text.toLowerCase();
  return search.toLowerCase().split(/\s+/).every((word) => folded.includes(word));
}

{
  const root = document.documentElement;
  const systemDark = matchMedia("(prefers-color-scheme: dark)");
  const announce = () => document.dispatchEvent(new Event("theme"));
  systemDark.addEventListener("change", announce);
  document.getElementById("theme").addEventListener("click", () => {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : systemDark.matches;
    root.dataset.theme = isDark ? "light" : "dark";
    announce();
    try {
      // Switching back to the system's theme means following the system again.
      if (isDark === systemDark.matches) localStorage.setItem("stepgauge-theme", root.dataset.theme);
      else localStorage.removeItem("stepgauge-theme");
    } catch {} // A preview pane may withhold storage.
  });
}

for (const button of all(".copy")) {
  button.addEventListener("click", async () => {
    const code = button.previousElementSibling;
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(code); // A preview pane may withhold the clipboard.
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}

for (const video of all("video")) {
  const warn = () => (video.nextElementSibling.hidden = false);
  video.addEventListener("error", warn);
  if (video.error) warn();
}
