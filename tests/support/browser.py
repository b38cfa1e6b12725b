"""Headless Chromium, which remembers every request and console message of the page in it."""

import json
import os
import shutil

import pytest

KERNEL_ROW_Y = 65  # on the timeline
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update "
    "--disable-sync --disable-dev-shm-usage --no-proxy-server --window-size=1280,900"
)


class Browser:
    def __init__(self, profile):
        chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
        if not (chromium and driver):
            pytest.skip("needs chromium and chromedriver on PATH")
        from selenium import webdriver

        options = webdriver.ChromeOptions()
        options.binary_location = chromium
        flags = [
            *_FLAGS.split(),
            f"--user-data-dir={profile}",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]
        for flag in flags + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(driver))

    def open(self, address, scheme="light"):
        self.driver.get("about:blank")
        self.console(), self.requests()
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        self.driver.get(address)

    def console(self):
        """Since the last call, as are the requests."""
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def requests(self):
        events = (json.loads(entry["message"])["message"] for entry in self.driver.get_log("performance"))
        addresses = (
            event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"
        )
        return [address for address in addresses if not address.startswith(("data:", "chrome:"))]

    def one(self, selector):
        return self.driver.find_element("css selector", selector)

    def click(self, selector):
        element = self.one(selector)
        self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()

    def texts(self, selector):
        """Of the elements that can be seen."""
        script = "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility()).map(e => e.textContent)"
        return self.driver.execute_script(script, selector)


def pointer_at(browser, share, y):
    from selenium.webdriver import ActionChains

    canvas = browser.one("canvas")
    browser.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", canvas)
    width, height = canvas.size["width"], canvas.size["height"]
    x = 130 + (width - 144) * share
    return ActionChains(browser.driver, duration=0).move_to_element_with_offset(canvas, x - width / 2, y - height / 2)
