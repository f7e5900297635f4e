"""Shows a file in the real Netron, and reads back what it drew."""

import contextlib
import re
from dataclasses import dataclass
from xml.etree import ElementTree

import netron
from browser_support import visit

# Netron stops 180 days after its release, so its pages see a day before that.
DATE = "2020-01-01"
# It speaks through one dialog: for its cookie notice, and for errors.
SETTLED = "body.default, #message-button:visible"


@contextlib.contextmanager
def netron_page(browser, path, **size):
    address = netron.start(str(path), ("127.0.0.1", 0), browse=False)
    try:
        with visit(
            browser, f"http://127.0.0.1:{address[1]}/", date=DATE, **size
        ) as opened:
            page = opened.page
            page.wait_for_selector(SETTLED)
            if page.text_content("#message-button") == "Accept":
                page.click("#message-button")
                page.wait_for_selector(SETTLED)
            assert page.query_selector("body.default"), page.inner_text("#message-text")
            yield page
            assert opened.errors == []
    finally:
        netron.stop(address)


def numbers(text):
    return [float(x) for x in re.findall(r"-?[\d.]+(?:e-?\d+)?", text)]


@dataclass
class Box:
    kind: str  # "input", "output", or the operator.
    name: str
    weights: list
    bounds: tuple

    @staticmethod
    def of(group):
        header = group[0]
        label = header.findtext("text")
        end = re.search(r"graph-item-(input|output)", header.get("class"))
        name = group.get("id", "").removeprefix("node-name-")
        weights = group.findall(".//g[@class='node-argument']/text/title")
        left, top = numbers(group.get("transform"))
        # The border's straight parts lie between corners of radius 5.
        border = re.search(r"h([\d.]+).*?v([\d.]+)", group[-1].get("d"))
        width, height = (float(side) + 10 for side in border.groups())
        return Box(
            end[1] if end else label,
            label if end else name,
            [weight.text for weight in weights],
            (left, top, left + width, top + height),
        )

    def distance(self, x, y):
        left, top, right, bottom = self.bounds
        return max(left - x, x - right, top - y, y - bottom)


def drawing(page):
    """The boxes, and each arrow as the boxes that its two ends touch."""
    svg = page.inner_html("#origin").replace("&nbsp;", " ")
    root = ElementTree.fromstring(f"<svg>{svg}</svg>")
    boxes = [Box.of(group) for group in root.find("g[@id='nodes']")]

    def touched(x, y):
        (box,) = (box for box in boxes if box.distance(x, y) < 1)
        return box

    paths = (
        numbers(path.get("d")) for path in root.findall("g[@id='edge-paths']/path")
    )
    return boxes, [(touched(*path[:2]), touched(*path[-2:])) for path in paths]


def sidebar(page, name):
    """Clicks a node, and gives the table that Netron then shows."""
    page.locator(f"[id='node-name-{name}'] .node-item-type").first.click()
    page.wait_for_selector(".sidebar-item")
    return {
        item.locator("input").get_attribute("value"): item.locator(
            ".sidebar-item-value-line"
        ).first.text_content()
        for item in page.locator(".sidebar-item").all()
    }
