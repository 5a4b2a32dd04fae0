// The theme switch, copying a command, and sorting and filtering tables.
document.documentElement.classList.add("live");

const all = (selector, within = document) => [...within.querySelectorAll(selector)];

/** Whether a text has every word that was typed into a search box. */
function matches(text, box) {
  const folded = text.toLowerCase();
  return box.value.toLowerCase().split(/\s+/).every((word) => folded.includes(word));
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

{
  const collator = new Intl.Collator(undefined, { numeric: true });

  function sortBy(header) {
    const body = header.closest("table").tBodies[0];
    const isNumber = header.classList.contains("number");
    const descending = header.ariaSort ? header.ariaSort === "ascending" : isNumber;
    for (const other of header.parentNode.cells) other.ariaSort = null;
    header.ariaSort = descending ? "descending" : "ascending";
    const keyed = [...body.rows].map((row) => {
      const cell = row.cells[header.cellIndex];
      const key = isNumber ? parseFloat(cell.dataset.order ?? cell.textContent.replaceAll(",", "")) : cell.textContent;
      return { row, key, blank: key === "" || Number.isNaN(key) };
    });
    const order = (a, b) => (isNumber ? a.key - b.key : collator.compare(a.key, b.key)) * (descending ? -1 : 1);
    keyed.sort((a, b) => a.blank - b.blank || (a.blank ? 0 : order(a, b)));
    body.append(...keyed.map(({ row }) => row));
  }

  for (const table of all("table").filter((one) => one.tBodies[0].rows.length > 1)) {
    for (const header of all("thead th:not(.plot)", table).filter((one) => one.textContent)) {
      const button = Object.assign(document.createElement("button"), { type: "button", title: "Sort" });
      button.append(...header.childNodes);
      button.addEventListener("click", () => sortBy(header));
      header.append(button);
    }
  }
}

for (const box of all(".row-filter")) {
  const rows = all("tbody tr", box.closest("section"));
  box.addEventListener("input", () => {
    for (const row of rows) row.hidden = !matches([...row.cells].map((cell) => cell.textContent).join(" "), box);
    const shown = rows.filter((row) => !row.hidden).length;
    box.nextElementSibling.value = box.value ? `${shown} of ${rows.length} rows` : "";
  });
}
