// Zooming a flame graph, and walking it by keyboard. The frames are in the page already.
for (const flame of all(".flame")) {
  const box = flame.querySelector(".frames");
  const above = [];
  const frames = all("button", box).map((button) => {
    const [depth, start, width] = ["depth", "start", "width"].map((name) => +button.style.getPropertyValue(`--${name}`));
    const frame = { button, start, width, parent: above[depth - 1], children: [] };
    frame.parent?.children.push(frame);
    above[depth] = frame;
    return frame;
  });
  const isWithin = (frame, outer) => frame !== undefined && (frame === outer || isWithin(frame.parent, outer));

  function zoom(chosen) {
    box.style.setProperty("--from", chosen.start);
    box.style.setProperty("--span", chosen.width);
    for (const frame of frames) frame.button.hidden = !isWithin(frame, chosen) && !isWithin(chosen, frame);
  }

  for (const frame of frames) {
    const describe = () => (flame.querySelector("output").value = frame.button.title);
    frame.button.addEventListener("pointerenter", describe);
    frame.button.addEventListener("click", () => zoom(frame));
    frame.button.addEventListener("focus", () => {
      for (const other of frames) other.button.tabIndex = other === frame ? 0 : -1;
      describe();
    });
    frame.button.addEventListener("keydown", (event) => {
      const visible = (list) => list.filter((one) => !one.button.hidden);
      const siblings = visible(frame.parent?.children ?? [frame]);
      const moves = {
        ArrowUp: frame.parent,
        ArrowDown: visible(frame.children)[0],
        ArrowLeft: siblings[siblings.indexOf(frame) - 1],
        ArrowRight: siblings[siblings.indexOf(frame) + 1],
      };
      if (event.key === "Escape") zoom(frames[0]);
      if (event.key in moves) {
        event.preventDefault();
        moves[event.key]?.button.focus();
      }
    });
  }
}
