// Runs before anything is drawn, so that the other theme never flashes.
document.documentElement.classList.add("live");
try {
  const theme = localStorage.getItem("stepgauge-theme");
  if (theme) document.documentElement.dataset.theme = theme;
} catch {} // A preview pane may withhold storage.
