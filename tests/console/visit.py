"""Drives the console as a user meets it: by roles and labels."""

import re
from contextlib import contextmanager

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from scopewise import SHIPPED_BUNDLES
from scopewise_schemas.base import Task

BUNDLES = [SHIPPED_BUNDLES / f"{task}-phantom" for task in Task]
KEY = "a key, with signs: +/=?>"
"""No subprotocol could hold it as it is."""
MAX_UPLOAD_BYTES = 5 * 10**6
DESKTOP = {"width": 1280, "height": 900}
TABLET = {"width": 768, "height": 1024}
PHONE = {"width": 390, "height": 800}


class Visit:
    def __init__(self, page):
        self.page, self.url, self.faults = page, None, []
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("console", self._note_breach)

    def open(self, route="exams"):
        """The console is loaded once, and then only its address changes."""
        self.page.goto(f"{self.url}/#/{route}")
        if not self.button("Forget key").is_visible():
            self.page.get_by_label("API key").fill(KEY)
            self.page.keyboard.press("Enter")

    @contextmanager
    def devtools(self):
        session = self.page.context.new_cdp_session(self.page)
        try:
            yield session
        finally:
            session.detach()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def radio(self, name):
        return self.page.get_by_role("radio", name=name, exact=True)

    def region(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def entry(self, exam):
        return self.page.get_by_role("row").filter(has_text=exam["id"][-6:])

    def shown_exam(self, api):
        """Return the exam on the page, once it can be reviewed."""
        expect(self.region("Review")).to_be_visible()
        return api.get(f"/v1/exams/{self.page.url.rpartition('/')[2]}").json()

    def run_again(self, api):
        earlier = self.page.url.rpartition("/")[2]
        self.button("Run again").last.click()
        expect(self.page.get_by_text(re.compile(f"a rerun of {earlier[-6:]}"))).to_be_visible()
        return self.shown_exam(api)

    def drag(self, grip, area, x, y):
        """Drag to a place in an area, given as shares of it."""
        grip.hover()
        box = area.bounding_box()
        self.page.mouse.down()
        self.page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
        self.page.mouse.up()

    def check_usable_on_a_tablet(self):
        self.check_usable(TABLET)

    def check_usable(self, screen):
        self.page.set_viewport_size(screen)
        assert self.page.evaluate("document.documentElement.scrollWidth") <= screen["width"]
        findings = Axe().run(self.page, options={"resultTypes": ["violations"]})
        assert findings.violations_count == 0, findings.generate_report()

    def _note_breach(self, message):
        if "Content Security Policy" in message.text:
            self.faults.append(message.text)
