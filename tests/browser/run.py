"""The HTML report in headless Chromium: light and dark, wide and narrow.

usage: run.py GATE [FOLDER], where FOLDER gets the screenshots.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

FIXTURE = Path(__file__).resolve().parents[1] / "fixtures/formats/1"
NAME = "<img src=x onerror=alert(1)>"

# The lowest contrast of any text or line against the page, as WCAG defines it.
LOWEST_CONTRAST = """() => {
  const light = (color) => color.match(/[\\d.]+/g).slice(0, 3).map((c) => ((c / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const page = light(getComputedStyle(document.body).backgroundColor);
  const all = (selector, name) => [...document.querySelectorAll(selector)].map((e) => getComputedStyle(e)[name]);
  const colors = [...all("h1 b, td, th, small", "color"), ...all("svg text", "fill"), ...all("polyline", "stroke")];
  return Math.min(...colors.map(light).map((own) => Math.max(own / page, page / own)));
}"""
QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"


def write_page(folder):
    gate = Path(sys.argv[1]).resolve()
    (folder / "thresholds.yaml").write_text((FIXTURE / "thresholds.yaml").read_text().replace("chat", json.dumps(NAME)))
    for name, factor in [("a", 1), ("b", 1.2)]:
        records = [json.loads(line) for line in (FIXTURE / "records.jsonl").read_text().splitlines()]
        slowed = [{**one, "scenario": NAME, "gaps_ms": [gap * factor for gap in one["gaps_ms"]]} for one in records]
        (folder / name).write_text("".join(json.dumps(record) + "\n" for record in slowed))
    subprocess.run([gate, "compare", "--paired", "a", "b", "--out=report.json"], cwd=folder, capture_output=True)
    flames = [
        {"depth": 0, "name": NAME, "baseline_ms": 10, "candidate_ms": 12},
        {"depth": 1, "name": "ferry::sample", "baseline_ms": 0, "candidate_ms": 3},
    ]
    report = json.loads((folder / "report.json").read_text()) | {"explanations": [{"scenario": NAME, "flames": flames}]}
    (folder / "report.json").write_text(json.dumps(report))
    subprocess.run([gate, "report", "report.json", "--html=page.html"], cwd=folder, check=True)
    return (folder / "page.html").as_uri()


with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
    address = write_page(Path(scratch))
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())
    backgrounds = set()
    for scheme, width in [("light", 1200), ("dark", 1200), ("dark", 400)]:
        page = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 900})
        fetched = []
        page.on("request", lambda request, fetched=fetched: fetched.append(request.url))
        page.goto(address)
        assert fetched == [address] and page.locator("img").count() == 0 and NAME in page.inner_text("main")
        assert page.locator(".gauges svg").count() == 3 and page.locator("figure svg").count() >= 5
        caller, callee = (box.bounding_box() for box in page.locator(".flames rect").all())
        assert abs(callee["width"] / caller["width"] - 0.25) < 0.01 and callee["y"] > caller["y"]
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(LOWEST_CONTRAST) >= 4.5, scheme
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        if len(sys.argv) > 2:
            page.screenshot(path=Path(sys.argv[2]) / f"{scheme}-{width}.png", full_page=True)
    assert len(backgrounds) == 2
    print("the page is readable in light and dark, and fetches nothing")
