// Filtering rows by words and by `key=value`, and comparing the settings of any two runs.
{
  const saved = JSON.parse(document.getElementById("run-settings")?.textContent ?? '{"runs":[],"settings":[]}');
  const settings = saved.settings.map(([key, kind, values, pattern]) => {
    const indexFor = (run) => saved.patterns[pattern][saved.runs.indexOf(run)];
    return { key, kind, indexFor, of: (run) => values[indexFor(run)] };
  });

  /** One spelling for equal values: `1e-3` and `0.001`, `[64, 64]` and `(64,64)`, `null` and `None`. */
  const canonical = (text) =>
    text
      .toLowerCase()
      .replace(/[\s'"]/g, "")
      .split(/[[\](),]/)
      .filter(Boolean)
      .map((part) => (Number.isFinite(+part) ? +part : part.replace(/^null$/, "none")))
      .join();

  /** A search as a test of rows, and the keys in it that no setting has. */
  function parse(search) {
    const words = search.replace(/\s*=\s*/g, "=").match(/(?:\[[^\]]*\]|\([^)]*\)|"[^"]*"|'[^']*'|\S)+/g) ?? [];
    const unknown = [];
    const tests = words.map((word) => {
      const [, key, value] = word.toLowerCase().match(/^([^=]+)=(.*)$/) ?? [];
      const named = key ? settings.filter((one) => `.${one.key.toLowerCase()}`.endsWith(`.${key}`)) : [];
      const byText = (row) => matches([...row.cells].map((cell) => cell.textContent).join(" "), word);
      if (!key) return byText;
      if (!named.length) unknown.push(key);
      return (row) => {
        const { run } = row.cells[0].dataset;
        if (run === undefined) return byText(row);
        if (!named.length) return matches(run, word); // Hydra puts `key=value` in the names of folders.
        return !value || named.some((one) => one.of(run) !== undefined && canonical(one.of(run)) === canonical(value));
      };
    });
    return [(row) => tests.every((test) => test(row)), unknown];
  }

  for (const box of all(".row-filter")) {
    const own = tablesIn(box.closest("details, section"));
    box.addEventListener("input", () => {
      const [wanted, unknown] = parse(box.value);
      let [shown, total] = [0, 0];
      for (const table of own) {
        shown += Object.assign(table, { wanted }).update();
        total += table.body.rows.length;
      }
      const why = !shown && unknown.length && box.closest("#leaderboard") ? `. No setting named ${unknown[0]} differs among these runs.` : "";
      box.nextElementSibling.value = box.value.trim() ? `${shown} of ${total} rows${why}` : "";
    });
  }

  for (const panel of all(".two-runs")) {
    const [table] = tablesIn(panel);
    const choices = all("select", panel);
    const breakable = (text) => text.split(/(?<=\/|\.(?=[a-z_]{3})|[^\s./]{32})/i).flatMap((part) => [part, element("wbr")]);
    function compare() {
      const runs = choices.map((choice) => saved.runs[choice.selectedIndex]);
      const differing = settings.filter((one) => one.indexFor(runs[0]) !== one.indexFor(runs[1]));
      const row = (one) => {
        const kind = one.kind ? [" ", element("small", {}, one.kind)] : [];
        const name = element("th", { scope: "row" }, element("div", {}, ...breakable(one.key), ...kind));
        return element("tr", {}, name, ...runs.map((run) => element("td", { className: "long" }, ...breakable(one.of(run)))));
      };
      runs.forEach((run, at) => table.headers[at + 1].replaceChildren(...breakable(run)));
      table.body.replaceChildren(...differing.map(row));
      table.box.hidden = !differing.length;
      table.update();
      const behaviour = differing.filter((one) => !one.kind).length;
      const count = `${differing.length.toLocaleString("en")} ${differing.length === 1 ? "setting differs" : "settings differ"}`;
      panel.querySelector("output").value = differing.length ? `${count}. Those that alter behaviour: ${behaviour || "none"}.` : "No setting differs.";
    }
    choices.forEach((choice, at) => {
      choice.append(...saved.runs.map((run) => new Option(run)));
      choice.selectedIndex = at;
      choice.addEventListener("change", compare);
    });
    compare();
  }
}
