"""Measures report.html: what it adds to `gapline report`, its size, and how quickly Chromium opens and pans it.

    python benchmarks/page.py BIG [--runs 5]

BIG is a large export, unpacked. The exit code is 1 if a target is missed.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait
from tables import medians, verdict

_WITHOUT_THE_PAGE = """
from gapline.app import report
from gapline.cli import main
report.explorer = report.packed = report.html_page = lambda *_: ""
main()
"""
_WHEN_DRAWN = """
new MutationObserver(() => (window.drawnAt ??= performance.now()))
  .observe(document, { subtree: true, attributeFilter: ["data-shown"] });
"""
_FRAMES = 60
_MS_A_FRAME = """
const [frames] = arguments, started = performance.now();
for (let frame = 0; frame < frames; frame++) {
  dispatchEvent(new KeyboardEvent("keydown", { key: frame % 2 ? "a" : "d" }));
  await new Promise(requestAnimationFrame);
}
return (performance.now() - started) / frames;
"""


def added_time(big: Path, out: Path, runs: int) -> bool:
    arguments = ["report", str(big), "--out", str(out)]
    commands = [[sys.executable, "-c", _WITHOUT_THE_PAGE, *arguments], [sys.executable, "-m", "gapline", *arguments]]
    without, whole = medians(commands, runs)
    print(f"Without the page {without}\nWith it          {whole}")
    added = whole.wall / without.wall - 1
    return verdict(f"It adds {added:.0%} ({whole.cpu / without.cpu - 1:.0%} in CPU), target 25%", added <= 0.25)


def in_chromium(path: Path, runs: int) -> bool:
    opening, options = [], webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    offline = ("--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync")
    for flag in ("--headless", "--window-size=1366,900", *offline, *["--no-sandbox"] * (os.getuid() == 0)):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver") or "chromedriver")) as browser:
        browser.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": _WHEN_DRAWN})
        for _ in range(runs):
            browser.get(path.as_uri())
            opening.append(
                WebDriverWait(browser, 60).until(lambda _: browser.execute_script("return window.drawnAt")) / 1e3
            )
        browser.execute_cdp_cmd("Performance.enable", {})

        def cpu_s() -> float:
            metrics = browser.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
            return next(each["value"] for each in metrics if each["name"] == "ProcessTime")

        for shown, keys in {"a step": "ws", "the whole trace": "0", "a tenth of it": "wwwwww"}.items():
            browser.find_element("id", "recording").send_keys(keys)
            before, ms = cpu_s(), browser.execute_script(_MS_A_FRAME, _FRAMES)
            print(f"Panning with {shown} in view: {ms:.0f} ms a frame, {(cpu_s() - before) * 1e3 / _FRAMES:.0f} of CPU")
    return verdict(f"The timeline is drawn after {median(opening):.2f} s, target 2", median(opening) <= 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("big", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        page = Path(scratch, "report.html")
        met = added_time(options.big, page.parent, options.runs)
        met &= verdict(f"The page has {page.stat().st_size / 1e6:.2f} MB, target 8", page.stat().st_size < 8e6)
        met &= in_chromium(page, options.runs)
    sys.exit(not met)


if __name__ == "__main__":
    main()
