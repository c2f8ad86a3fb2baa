"""Headless Chromium and Firefox through Selenium, which is given each program so that it downloads none."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.support.wait import WebDriverWait

# Each browser's program, and its driver.
PROGRAMS = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox-esr", "geckodriver")}
_OFFLINE = ("background-networking", "component-update", "sync", "quic", "gpu")
_HELPERS = """
    const all = (selector) => [...document.querySelectorAll(selector)], one = (selector) => all(selector)[0];
    const drawn = () => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
"""


def started(name):
    program, driver = map(shutil.which, PROGRAMS[name])
    if not (program and driver):
        (pytest.fail if os.environ.get("GAPLINE_TEST_BROWSERS") else pytest.skip)(
            f"{' and '.join(PROGRAMS[name])} must be on the PATH"
        )
    if name == "firefox":
        options, service = webdriver.FirefoxOptions(), webdriver.FirefoxService(driver)
        flags = ["-headless"]
    else:
        options, service = webdriver.ChromeOptions(), webdriver.ChromeService(driver)
        flags = ["--headless", *(f"--disable-{each}" for each in _OFFLINE), *["--no-sandbox"] * (os.getuid() == 0)]
    options.binary_location = program
    for flag in flags:
        options.add_argument(flag)
    browser = (webdriver.Firefox if name == "firefox" else webdriver.Chrome)(options=options, service=service)
    browser.set_window_size(1366, 768)
    browser.set_window_size(1366, 2 * 768 - browser.execute_script("return innerHeight"))
    return browser


class Page:
    """report.html, once it is drawn. With `frame`, that in the file's iframe."""

    def __init__(self, browser, path, frame=False):
        self.browser = browser
        browser.get(path.as_uri())
        if frame:
            browser.switch_to.frame(0)
        self.wait("one('nav button') && (!one('#recording') || one('#recording').dataset.shown)")
        self.run(
            "window.faults = []; for (const kind of ['error', 'unhandledrejection', 'securitypolicyviolation'])"
            "addEventListener(kind, (event) => faults.push(String(event.message ?? event.reason ?? kind)))"
        )

    def run(self, statements, *values):
        """After the page has been drawn. The script has `all`, `one`, `drawn` and `values`."""
        script = f"{_HELPERS} const values = arguments; return drawn().then(async () => {{ {statements} }})"
        return self.browser.execute_script(script, *values)

    def value(self, expression, *values):
        return self.run(f"return {expression}", *values)

    def wait(self, condition):
        WebDriverWait(self.browser, 60, 0.02).until(lambda _: self.value(f"Boolean({condition})"))

    def text(self, selector):
        return self.value("one(values[0]).innerText", selector)

    def texts(self, selector):
        return self.value("all(values[0]).filter((each) => each.offsetParent).map((each) => each.innerText)", selector)

    def find(self, selector, words=""):
        """The first that has the words, scrolled out from under the header."""
        return self.run(
            "const found = all(values[0]).find((each) => each.textContent.includes(values[1]));"
            "found.scrollIntoView({block: 'nearest'}); return found",
            selector,
            words,
        )

    def click(self, selector, words=""):
        self.find(selector, words).click()

    def actions(self):
        return ActionChains(self.browser, duration=0)

    def press(self, *keys):
        self.actions().send_keys(*keys).perform()

    def move(self, x, y):
        actions = self.actions()
        actions.w3c_actions.pointer_action.move_to_location(round(x), round(y))
        actions.perform()

    def shown(self):
        return [float(time) for time in self.value("one('#recording').dataset.shown").split(",")]

    def point(self, track, time_ns):
        """Where a time lies on the screen, in a track's first row."""
        start, end = self.shown()
        canvas, label = self.value(
            "[one('#recording canvas'), all('#recording .labels div').find((each) => each.title.includes(values[0]))]"
            ".map((each) => each.getBoundingClientRect().toJSON())",
            track,
        )
        return canvas["x"] + canvas["width"] * (time_ns - start) / (end - start), label["y"] + 10

    def pixel(self, x, y):
        read = """const canvas = one('#recording canvas'), box = canvas.getBoundingClientRect();
            const copy = new OffscreenCanvas(1, 1).getContext('2d');
            copy.drawImage(canvas, Math.round(box.x - values[0]), Math.round(box.y - values[1]));
            return [...copy.getImageData(0, 0, 1, 1).data]"""
        return bytes(self.run(read, x, y)).hex()

    def colour(self, kind):
        return self.value(f"getComputedStyle(document.body).getPropertyValue('--{kind}')")[1:] + "ff"
