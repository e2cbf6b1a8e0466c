"""The console in Debian's Chromium, as its user sees it."""

import re

from playwright.sync_api import expect

TOKEN = "the-main-token-for-tests"
WALL_TOKEN = "the-wall-token-for-tests"
# Chromium logs each request that fails, which is no fault of the page.
_FAILED_REQUEST = re.compile(r"Failed to load resource: .*?(?:status of (\d+)|net::)")
_GREEN = """() => [...document.querySelectorAll("body *")].filter((element) => {
  const {color, backgroundColor, borderTopColor, fill, stroke} = getComputedStyle(element);
  const paints = [color, backgroundColor, borderTopColor, fill, stroke];
  return element.checkVisibility() && paints.some((paint) => {
    const [red, green, blue] = paint.match(/[\\d.]+/g)?.map(Number) ?? [];
    return green > red + 5 && green > blue + 5;
  });
}).map((element) => element.outerHTML.slice(0, 100))"""

expect.set_options(timeout=20_000)


class Console:
    """A tab. Whatever it logs as an error, a breach of the content security policy too, is kept."""

    def __init__(self, context, url):
        self.url = url
        self.page = context.new_page()
        self.errors = []
        #: The statuses that requests may fail with. 0 stands for no answer.
        self.may_fail = set()
        self.page.on("console", self._logged)
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("dialog", self._popped_up)

    def _logged(self, message):
        failed = _FAILED_REQUEST.match(message.text)
        if message.type == "error" and not (failed and int(failed[1] or 0) in self.may_fail):
            self.errors.append(f"{message.text} at {message.location['url']}")

    def _popped_up(self, dialog):
        self.errors.append(f"a pop-up: {dialog.message}")
        dialog.dismiss()

    def go(self, view=""):
        self.page.goto(f"{self.url}/#/{view}")
        return self.page

    def sign_in(self, token=TOKEN):
        self.page.goto(f"{self.url}/#token={token}")
        expect(self.button("Sign out")).to_be_visible()
        return self

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def region(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def figure(self, name):
        return self.page.get_by_role("group", name=name, exact=True).locator(".figure-value")

    def card(self, path):
        return self.page.locator(f'main status-card[data-path="{path}"]').last

    def expect_state(self, path, state, saying=""):
        expect(self.card(path)).to_contain_text(re.compile(f"{state}.*{re.escape(saying)}"))

    @property
    def dialog(self):
        return self.page.get_by_role("dialog")

    def answer(self, name):
        self.dialog.get_by_role("button", name=name, exact=True).click()

    def green(self):
        """Each element that is painted green, and the tab's icon if that is."""
        icon = self.page.locator("link[rel=icon]").get_attribute("href")
        red, green, blue = bytes.fromhex(re.search(r"%23(\w{6})", icon)[1])
        return self.page.evaluate(_GREEN) + ["the tab's icon"] * (green > max(red, blue))
