"""Using the HTML report: its charts, tables, keys and themes."""

import re

import pytest
from playwright.sync_api import expect

from stepgauge.workflows.report.page import report
from support import scenes

PIXELS = """(canvas) => {
  const pen = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
  pen.drawImage(canvas, 0, 0);
  const { data } = pen.getImageData(0, 0, canvas.width, canvas.height);
  const counts = { coloured: 0, blue: 0 };
  for (let at = 0; at < data.length; at += 4) {
    const [red, green, blue, alpha] = data.subarray(at, at + 4);
    counts.coloured += alpha > 128 && Math.max(red, green, blue) - Math.min(red, green, blue) > 100;
    counts.blue += alpha > 128 && blue - green > 80 && green > red;
  }
  return counts;
}"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Its names, tags and settings are markup, which would run if it were not escaped."""
    root = scenes.everything(tmp_path_factory.mktemp("all"), "deep<img src=x onerror=window.ran=1>", scenes.HOSTILE)
    return report(root, root / "page.html").path


@pytest.fixture
def visit(open_report, written):
    return lambda **options: open_report(written, **options)


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach((one) => (one.open = true))")
    for chart in page.locator(".chart").all():
        chart.scroll_into_view_if_needed()
        expect(chart.locator("canvas")).to_be_visible()


def reward_chart(page):
    chart = page.locator("#curves .chart").first
    chart.scroll_into_view_if_needed()
    expect(chart.locator("canvas")).to_be_visible()
    return chart


def test_everything_draws_offline_and_users_text_is_text(visit):
    page = visit()
    expect(page.locator("#answer .title").first).to_be_in_viewport()
    unfold(page)
    assert min(canvas.evaluate(PIXELS)["coloured"] for canvas in page.locator("canvas").all()) > 100
    reward_chart(page).locator(".canvas").press("ArrowRight")
    expect(reward_chart(page).locator("output")).to_contain_text("deep<img src=x")
    expect(page.locator("#comparison")).to_contain_text(scenes.HOSTILE)
    assert page.evaluate("[window.ran, document.images.length]") == [None, 0]


def test_the_video_plays(visit):
    video = visit().locator("video")
    assert video.evaluate("async (video) => (await video.play(), [video.videoWidth, video.duration])") == [64, 0.5]


def test_tables_sort_and_filter_by_keyboard(visit):
    page = visit()
    names = page.locator("#ranking tbody th")
    header = page.locator("#ranking").get_by_role("button", name="success_rate")
    header.press("Enter")
    header.press("Enter")
    expect(names.first).to_contain_text("model_0.pt")
    expect(names.last).to_contain_text("model_60.pt")
    expect(header.locator("..")).to_have_attribute("aria-sort", "ascending")
    page.locator("#speed").get_by_role("button", name="env-steps/s").press("Space")
    expect(page.locator("#speed tbody th").first).to_have_text("Nightly, 64 envs")

    page.get_by_label("Filter by run name").press_sequentially("LR=0.01 shal")
    expect(page.locator("#leaderboard tbody th:visible")).to_have_text(["shallow model_60.pt"])
    expect(page.locator("#leaderboard output")).to_have_text("1 of 4 rows")


def test_a_chart_is_read_and_zoomed_by_keyboard(visit):
    chart = reward_chart(visit())
    canvas, readout, spot = chart.locator(".canvas"), chart.locator("output"), chart.locator(".spot")
    canvas.press("End")
    expect(readout).to_contain_text("8.6286 at iteration 99")
    canvas.press("ArrowDown")
    expect(readout).to_have_text(re.compile(r"^5\.6858 at iteration 99 . shallow"))

    def stride():
        before = spot.bounding_box()["x"]
        canvas.press("ArrowLeft")
        return before - spot.bounding_box()["x"]

    whole = stride()
    canvas.press("+")
    assert stride() == pytest.approx(2 * whole, rel=0.05)
    canvas.press("Escape")
    canvas.press("End")
    assert stride() == pytest.approx(whole, rel=0.05)


def test_a_chart_is_zoomed_by_mouse_and_its_lines_are_switched_off(visit):
    page = visit()
    chart = reward_chart(page)
    box = chart.locator(".u-over").bounding_box()

    def iteration_at_the_left():
        now = chart.locator(".u-over").bounding_box()  # Firefox's driver scrolls to whatever it clicks.
        page.mouse.move(now["x"] + 3, now["y"] + now["height"] - 3)
        page.mouse.move(now["x"] + 2, now["y"] + now["height"] - 2)
        return int(re.search(r"iteration (\d+)", chart.locator("output").inner_text())[1])

    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.8 * box["width"], box["y"] + 50, steps=3)
    page.mouse.up()
    assert 49 <= iteration_at_the_left() <= 53
    chart.locator(".zoom-out").click()
    assert iteration_at_the_left() == 0

    assert chart.locator("canvas").evaluate(PIXELS)["blue"] > 200
    page.locator("#curves .keys button").first.press("Space")
    pixels = chart.locator("canvas").evaluate(PIXELS)
    assert pixels["blue"] == 0 < pixels["coloured"]


def test_among_many_runs_those_that_are_searched_for_get_the_colours(open_report, tmp_path):
    runs = [scenes.trained_run(tmp_path / f"run{number:02}", number / 20) for number in range(12)]
    page = open_report(report(runs, tmp_path / "page.html").path)
    canvas, last = reward_chart(page).locator("canvas"), page.get_by_role("button", name="run11")
    expect(last).to_have_class("faint")
    page.get_by_label("Show only lines named").fill("run11")
    expect(page.locator(".keys button:visible")).to_have_class(["c0"])
    pixels = canvas.evaluate(PIXELS)
    assert pixels["blue"] > 0.95 * pixels["coloured"] > 200


def test_the_flame_graph_is_walked_and_zoomed_by_keyboard(visit):
    page = visit()
    flame = page.locator(".flame").first
    rewards, root = flame.get_by_role("button", name="rewards"), flame.get_by_role("button").first
    root.focus()
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(flame.locator("output")).to_contain_text("rewards: 5.00 ms (50.0%), 4.00 ms self")
    assert rewards.bounding_box()["width"] == pytest.approx(root.bounding_box()["width"], abs=1)
    page.keyboard.press("Escape")
    assert rewards.bounding_box()["width"] == pytest.approx(root.bounding_box()["width"] / 2, abs=1)


def test_tab_reaches_every_control_and_shows_where_it_is(visit):
    page = visit()
    page.evaluate("""() => {
      window.seen = new Map();
      addEventListener("focusin", ({ target }) => seen.set(target, getComputedStyle(target).outlineStyle));
    }""")
    controls = """[...document.querySelectorAll("a, button, input, summary, video, [tabindex]")]
      .filter((one) => one.tabIndex >= 0 && one.checkVisibility())"""
    for _ in range(page.evaluate(f"{controls}.length") + 10):
        page.keyboard.press("Tab")
    assert page.evaluate(f"{controls}.filter((one) => seen.get(one) !== 'solid').map((one) => one.outerHTML)") == []


@pytest.mark.parametrize(
    ("browser", "scheme"),  # Firefox's driver cannot set the system's theme, or switch scripts off.
    [("chromium", "light"), ("chromium", "dark"), pytest.param("firefox", "light", marks=pytest.mark.full)],
    indirect=["browser"],
)
def test_text_has_contrast_in_both_themes_and_the_switch_repaints_charts(visit, scheme):
    page = visit(color_scheme=scheme)
    worst = """() => {
      const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
      const light = (...colours) => {
        for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((c) => ((c / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
      };
      const behind = (one) => (one ? [...behind(one.parentElement), getComputedStyle(one).backgroundColor] : []);
      const hasText = (one) => [...one.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
      const texts = [...document.body.querySelectorAll("*")].filter((one) => one.checkVisibility() && hasText(one));
      const ratios = texts.map((one) => [light(getComputedStyle(one).color) / light(...behind(one)), one.outerHTML]);
      return [light(...behind(document.body)), ratios.filter(([ratio]) => Math.max(ratio, 1 / ratio) < 4.5)];
    }"""
    brightness, faint = page.evaluate(worst)
    assert (brightness > 0.5, faint) == (scheme == "light", [])
    canvas = reward_chart(page).locator("canvas")
    before = canvas.evaluate("(canvas) => canvas.toDataURL()")
    page.get_by_label("Switch between light and dark").press("Enter")
    assert (page.evaluate(worst)[0] > 0.5) == (scheme == "dark")
    assert canvas.evaluate("(canvas) => canvas.toDataURL()") != before


def test_nothing_sticks_out_of_a_narrow_screen(visit):
    page = visit(width=340)
    unfold(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    assert all(canvas.bounding_box()["width"] < 340 for canvas in page.locator("canvas").all())


@pytest.mark.parametrize("browser", ["chromium"], indirect=True)
def test_without_scripts_the_answer_and_the_tables_are_still_there(visit):
    page = visit(java_script_enabled=False)
    expect(page.locator("#answer")).to_contain_text("model_60.pt")
    expect(page.locator("#ranking .whisker").first).to_be_visible()
    expect(page.get_by_label("Filter by run name")).to_be_hidden()
