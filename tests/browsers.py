"""Headless browsers for the pages' tests, and a reader who uses one."""

import os
import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.common import JavascriptException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import Select, WebDriverWait

LAPTOP, PHONE = 1366, 320
_PATIENCE = 300  # seconds; only a hang takes as long, however busy the machine is
_QUIET = ["disable-quic", "no-first-run", "disable-background-networking", "disable-component-update", "disable-sync"]
# Firefox's driver gives no log, so each page that is opened collects its own errors.
_WATCH = "addEventListener('error', (event) => (localStorage.errors = event.message));"
_IDLE = """return new Promise(function look(done) {
  document.body.ariaBusy === "true" ? setTimeout(look, 2, done) : done();
})"""


def chromium(downloads):
    binary, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("Chromium and chromedriver are not installed.")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    as_root = ["no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    for switch in ("headless", "disable-gpu", *_QUIET, *as_root):
        options.add_argument(f"--{switch}")
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def firefox(downloads):
    binary, driver = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
    if not (binary and driver):
        pytest.skip("Firefox and geckodriver are not installed.")
    options = webdriver.FirefoxOptions()
    options.binary_location = binary
    options.add_argument("-headless")
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(downloads))
    options.set_preference("browser.download.alwaysOpenPanel", False)
    options.enable_bidi = True
    return webdriver.Firefox(options, webdriver.FirefoxService(driver))


class Reader:
    def __init__(self, browser, downloads):
        self.browser, self.downloads, self.run = browser, downloads, browser.execute_script
        browser.set_script_timeout(_PATIENCE)

    def open(self, page, width=LAPTOP):
        self.resize(width)
        self.browser.get(page if str(page).startswith("http:") else Path(page).absolute().as_uri())
        self.run(_WATCH + _IDLE)

    def resize(self, width):
        if self.browser.name == "firefox":
            size = {"width": width, "height": 800}
            self.browser.browsing_context.set_viewport(context=self.browser.current_window_handle, viewport=size)
        else:
            screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
            self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)

    def reload(self):
        self.browser.refresh()
        self.run(_WATCH + _IDLE)

    def press_and_await_reload(self, key):
        """For a key on which the page reloads itself. A script that is running at that moment fails."""
        self.run("window.outdated = true")
        ActionChains(self.browser, duration=0).send_keys(key).perform()
        waiting = WebDriverWait(self.browser, _PATIENCE, 0.05, [JavascriptException])
        waiting.until(lambda _: self.run("return !window.outdated && document.readyState === 'complete'"))
        self.run(_WATCH + _IDLE)

    def catch_up(self):
        """Bring a live page up to date now, so that its next poll changes nothing under a test's hands."""
        self.run("return refresh()")

    def forget(self):
        """Leave the page with nothing stored. Returns any error of its script."""
        return self.run("onpagehide = null; const { errors } = localStorage; localStorage.clear(); return errors")

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def texts(self, selector):
        """Those of the elements that are not hidden."""
        script = "return [...document.querySelectorAll(arguments[0])].filter((each) => !each.closest('[hidden]'))"
        return self.run(f"{script}.map((each) => each.textContent.trim())", selector)

    def press(self, *keys):
        ActionChains(self.browser, duration=0).send_keys(*keys).perform()
        self.run(_IDLE)

    def click(self, selector, index=0, times=1):
        """A person scrolls to a button first, clear of the bars at the top and the bottom."""
        script = "const found = document.querySelectorAll(arguments[0])[arguments[1]];"
        element = self.run(f"{script} found.scrollIntoView({{block: 'center'}}); return found", selector, index)
        if times == 1:
            element.click()
        else:
            ActionChains(self.browser, duration=0).double_click(element).perform()
        self.run(_IDLE)

    def search(self, deck, text):
        """It ends on the first card that is found."""
        self.run("const box = document.querySelector(arguments[0]); box.focus(); box.select()", f"#{deck} .search")
        self.press(text, Keys.ENTER)

    def choose(self, deck, path, action):
        self.click(f'#{deck} .card:nth-child({1 + self.texts(f"#{deck} .path").index(path)}) [data-action="{action}"]')

    def select(self, selector, start):
        menu = self.all(selector)[0]
        script = "return [...arguments[0].options].find((o) => o.text.startsWith(arguments[1]))"
        Select(menu).select_by_visible_text(self.run(f"{script}.text", menu, start))
        self.run(f"arguments[0].focus(); {_IDLE}", menu)  # Firefox's driver takes the focus away.

    def wait(self, condition):
        return WebDriverWait(self.browser, _PATIENCE, 0.05).until(lambda _: condition())

    def photos(self, selector):
        """The width of each picture's file, and its height on the page, once all have loaded or failed."""
        script = """const found = [...document.querySelectorAll(arguments[0])];
        for (const each of found) each.loading = "eager";
        return found.every((each) => each.complete) && found.map((each) => [each.naturalWidth, each.height])"""
        return self.wait(lambda: self.run(script, selector))

    def save(self):
        file = self.downloads / self.all("#save")[0].get_attribute("data-file")
        self.click("#save")
        self.wait(lambda: list(self.downloads.iterdir()) == [file] and file.stat().st_size)
        return Path(shutil.move(file, file.name))

    def overflow(self):
        return self.run("const page = document.documentElement; return page.scrollWidth - page.clientWidth")


@pytest.fixture(scope="session")
def readers(tmp_path_factory):
    """Each browser is started once, when it is first needed."""
    started = {}

    def start(name):
        if name not in started:
            downloads = tmp_path_factory.mktemp(name)
            started[name] = Reader({"chromium": chromium, "firefox": firefox}[name](downloads), downloads)
        return started[name]

    yield start
    for each in started.values():
        each.browser.quit()


@pytest.fixture
def reader(readers, request):
    yield (reader := readers(getattr(request, "param", "chromium")))
    errors = reader.forget()
    reader.browser.get("about:blank")  # A live page would go on asking its server.
    log = [] if reader.browser.name == "firefox" else reader.browser.get_log("browser")
    # A live page's requests fail when its server refuses one or stops.
    assert (
        errors,
        [each for each in log if not each["message"].startswith("http:") or each["source"] != "network"],
    ) == (None, [])


in_both = pytest.mark.parametrize("reader", ["chromium", "firefox"], indirect=True)
