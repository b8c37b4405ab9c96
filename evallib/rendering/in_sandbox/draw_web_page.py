"""Has Chromium draw a web page as out-000.png and so on, and tells about it in out.json.

Its arguments are the browser, and the most pictures to draw. in.json lists the paths of the files
in-0, in-1 and so on, and the first is the page. We answer each of the browser's requests over its
DevTools pipe, so there is no server. The page has a web address, from which no file:// can be read.
"""

import base64
import json
import math
import mimetypes
import os
import posixpath
import signal
import sys
import time
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

assert sys.platform != "win32"

SITE = "https://outputs.invalid/"
WIDTH, HEIGHT, WIDEST, PIECE = 1280, 800, 2560, 1500  # pixels
PATIENCE = 20  # seconds for the page to answer, after which an alarm ends this program
SLOWNESS = 5  # on a busy machine it has this many times as long as a blank page took
MOST_REDIRECTS = 3
MOST_UNLOADED = 10
FLAGS = """--headless --remote-debugging-pipe --user-data-dir=profile --no-first-run
--no-sandbox --disable-gpu --hide-scrollbars --disable-background-networking --use-mock-keychain
--disable-site-isolation-trials --disable-dev-shm-usage"""
# Scrolls down, for what appears only when it is in sight, and waits for animations to end.
SETTLE = f"""(async () => {{
  const pause = (time) => new Promise((done) => setTimeout(done, time));
  if (document.readyState != "complete") await new Promise((go) => addEventListener("load", go));
  for (let top = {HEIGHT // 2}; top < document.documentElement.scrollHeight - {HEIGHT // 2}
       && top < {HEIGHT * 30}; top += {HEIGHT // 2}) {{
    scrollTo({{top, behavior: "instant"}});
    await pause(40);
  }}
  scrollTo({{top: 0, behavior: "instant"}});
  await pause(1200);
}})()"""


class Browser:
    """Chromium with one tab. Its own sandbox is off, since it cannot start within ours."""

    def __init__(self, program: str, files: dict[str, Path], page: str) -> None:
        self.files, self.page = files, page
        self.unloaded: dict[str, None] = {}
        self.numbers, self.received, self.session = count(1), bytearray(), {}
        (their_orders, orders), (self.answers, their_answers) = os.pipe(), os.pipe()
        self.orders = os.fdopen(orders, "wb")
        ends = [(os.POSIX_SPAWN_DUP2, os.dup(their_orders), 3)]
        ends.append((os.POSIX_SPAWN_DUP2, their_answers, 4))
        os.posix_spawn(program, [program, *FLAGS.split()], os.environ, file_actions=ends)
        os.close(their_answers)
        tab = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **tab)

    def send(self, method: str, **values: Any) -> int:
        order = {"id": (number := next(self.numbers)), "method": method, "params": values}
        self.orders.write(json.dumps(order | self.session).encode() + b"\0")
        self.orders.flush()
        return number

    def call(self, method: str, **values: Any) -> Any:
        """Give an order, and serve the page until the answer comes. That is None for an error."""
        number = self.send(method, **values)
        while (message := self.receive()).get("id") != number:
            if message.get("method") == "Fetch.requestPaused":
                self.serve(message["params"])
            elif message.get("method") == "Page.javascriptDialogOpening":
                self.send("Page.handleJavaScriptDialog", accept=True)
        return message.get("result")

    def insist(self, method: str, **values: Any) -> Any:
        """Give an order until it is carried out, since a page that is reloading refuses it."""
        while not (answer := self.call(method, **values)):
            time.sleep(0.1)
        return answer

    def receive(self) -> Any:
        while (end := self.received.find(0)) < 0:
            if not (more := os.read(self.answers, 1 << 20)):
                sys.exit("The browser ended.")
            self.received += more
        message, self.received = self.received[:end], self.received[end + 1 :]
        return json.loads(message)

    def serve(self, paused: dict[str, Any]) -> None:
        address, request = paused["request"]["url"], paused["requestId"]
        is_own = address.startswith(SITE)
        path = unquote(urlsplit(address).path)[1:]
        from_page = posixpath.join(posixpath.dirname(self.page), path)  # as /style.css is meant
        if not (file := is_own and (self.files.get(path) or self.files.get(from_page))):
            if path != "favicon.ico" and len(self.unloaded) < MOST_UNLOADED:
                self.unloaded[(path if is_own else address)[:200]] = None
            self.send("Fetch.failRequest", requestId=request, errorReason="Aborted")
            return
        kind = mimetypes.guess_type(path)[0] or "text/plain"
        if path == self.page:
            kind += "; charset=utf-8"
        self.send(
            "Fetch.fulfillRequest",
            requestId=request,
            responseCode=200,
            responseHeaders=[{"name": "Content-Type", "value": kind}],
            body=base64.b64encode(file.read_bytes()).decode(),
        )


def draw(program: str, most: int) -> None:
    paths = json.loads(Path("in.json").read_bytes())
    files = {path: Path(f"in-{number}") for number, path in enumerate(paths)}
    began, browser = time.monotonic(), Browser(program, files, paths[0])
    window = {"width": WIDTH, "height": HEIGHT, "deviceScaleFactor": 1, "mobile": False}
    browser.call("Emulation.setDeviceMetricsOverride", **window)
    browser.call("Page.enable")
    browser.call("Fetch.enable")
    if not browser.call("Page.captureScreenshot"):  # so what goes wrong later is the page's fault
        sys.exit("The browser cannot draw a blank page.")
    patience = max(PATIENCE, round(SLOWNESS * (time.monotonic() - began)))
    signal.alarm(patience)
    browser.call("Page.navigate", url=SITE + quote(paths[0], errors="replace"))
    for _ in range(MOST_REDIRECTS):
        if browser.call("Runtime.evaluate", expression=SETTLE, awaitPromise=True):
            break
    size = browser.insist("Page.getLayoutMetrics")["cssContentSize"]
    width, height = min(size["width"], WIDEST), size["height"]
    pages = math.ceil(height / PIECE)
    each = math.ceil(height / pages)
    for number in range(min(pages, most)):
        signal.alarm(patience)
        top = number * each
        clip = {"x": 0, "y": top, "width": width, "height": min(each, height - top), "scale": 1}
        shot = browser.insist("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        Path(f"out-{number:03}.png").write_bytes(base64.b64decode(shot["data"]))
    about = {"pages": pages, "unloaded": sorted(browser.unloaded)}
    Path("out.json").write_text(json.dumps(about), encoding="utf-8")


if __name__ == "__main__":
    draw(sys.argv[1], int(sys.argv[2]))
