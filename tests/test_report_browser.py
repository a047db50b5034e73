"""From the command, through a real browser, and back into `dvfs run`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from test_report_folders import NAMES, WORK

import dvfs

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium")

APP = f"""
import dvfs
for _ in range(100):
    for name, (flops, moved) in zip({NAMES}, {WORK}):
        with dvfs.region(name, flops=flops, bytes=moved):
            pass
"""
# Where on the screen the middle point of the front is drawn, and which policy it stands for.
MIDDLE_OF_THE_FRONT = """plot => {
    const index = plot.data.findIndex(trace => trace.name === "Pareto front");
    const dots = plot.querySelectorAll(".scatterlayer .trace")[index].querySelectorAll(".point");
    const middle = Math.floor(dots.length / 2), box = dots[middle].getBoundingClientRect();
    const trace = plot.data[index];
    return [box.x + box.width / 2, box.y + box.height / 2, trace.x[middle], trace.y[middle]];
}"""


def command(*words):
    simulated = ["--app", "app.py", "--device", "sim:a100"]
    done = subprocess.run(
        [sys.executable, "-m", "dvfs", *words, *simulated], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1240, "height": 1000}, offline=True)
        page.set_default_timeout(120_000)
        yield page
        browser.close()


def download(page, name):
    with page.expect_download() as started:
        page.click("#download")
    assert started.value.suggested_filename == "policy.json"
    started.value.save_as(name)
    return Path(name).read_text()


def test_a_policy_picked_in_the_browser_runs(page):
    Path("app.py").write_text(APP)
    said = command("tune", "--freqs", "810:1410:120", "--out", "out")
    assert "Report: out/report.html" in said and all(name in said for name in NAMES)

    complaints, requests = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.message))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := Path("out/report.html").absolute().as_uri())
    page.wait_for_selector("body[data-state=drawn]")

    plots = page.locator(".plot")
    assert plots.count() > 12
    assert all("SIMULATED" in text for text in plots.all_text_contents())
    assert set(page.locator(".gtitle").all_text_contents()) >= set(NAMES)
    bars = page.locator('[data-name="energy-by-function"] .ytick')
    assert set(bars.all_text_contents()) == set(NAMES)
    assert download(page, "recommended.json") == Path("out/policy.json").read_text()

    x, y, slowdown, energy = page.locator('[data-name="front"]').evaluate(MIDDLE_OF_THE_FRONT)
    page.mouse.click(x, y)
    page.get_by_text("A point of the front", exact=True).wait_for()
    picked = json.loads(download(page, "picked.json"))
    assert 100 * picked["predicted"]["slowdown"] == pytest.approx(slowdown, abs=0.1)
    assert -100 * picked["predicted"]["energy_saving"] == pytest.approx(energy, abs=0.3)
    clocks = {name: setting["core_mhz"] for name, setting in picked["functions"].items()}
    cells = [(name, f"{mhz} MHz" if mhz else "default") for name, mhz in clocks.items()]
    assert page.locator("#schedule td").all_text_contents() == [t for row in cells for t in row]

    page.locator("#point").press("Home")
    assert json.loads(download(page, "fastest.json"))["predicted"]["slowdown"] < slowdown / 100
    with page.expect_download() as saved:
        page.hover('[data-name="front"]')
        page.locator('[data-name="front"] .modebar-btn').first.click()
    assert "SIMULATED" in saved.value.path().read_text()

    page.set_viewport_size({"width": 380, "height": 800})
    page.reload()
    page.wait_for_selector("body[data-state=drawn]")
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert complaints == []
    assert {url for url in requests if not url.startswith(("blob:", "data:"))} == {address}

    said = command("run", "--policy", "picked.json", "--out", "ran")
    assert "in the policy" not in said.lower()
    achieved = dvfs.load("ran").profile.set_index("function")["achieved_core_mhz"]
    assert all(achieved[name] == (clocks[name] or 1410) for name in NAMES)
