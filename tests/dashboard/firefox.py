"""Real Firefox, through WebDriver BiDi. Playwright drives only its own build, which no system ships."""

import itertools
import json
import re
import shutil
import subprocess
import time
from contextlib import contextmanager

from websockets.sync.client import connect

ENTER, TAB, ESCAPE = "\ue007", "\ue004", "\ue00c"
PATIENCE = 30
# The element of the dialog, if one is open, that has this text or this label.
FIND = """(text) => {
  const all = (document.querySelector("dialog") ?? document).querySelectorAll("a, button, label");
  const found = [...all].find((node) => node.textContent.startsWith(text));
  (found?.control ?? found)?.scrollIntoView({ block: "center" });
  return found?.control ?? found;
}"""


def firefox_path():
    return shutil.which("firefox-esr") or shutil.which("firefox")


@contextmanager
def firefox(profile):
    # It must reach nothing but the test's own server, whose address needs no look-up.
    (profile / "user.js").write_text(
        'user_pref("network.dns.disabled", true);\nuser_pref("network.proxy.type", 0);\n'
    )
    command = [
        firefox_path(),
        "--headless",
        "--no-remote",
        "--profile",
        profile,
        "--remote-debugging-port",
        "0",
    ]
    with (profile / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            address = until(
                lambda: re.search(r"listening on (ws://\S+)\n", (profile / "log").read_text()), 120
            )
            with connect(f"{address[1]}/session", proxy=None, max_size=None) as socket:
                yield Window(socket)
        finally:
            process.terminate()


def until(found, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (value := found()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return value


class Window:
    def __init__(self, socket):
        self._socket, self._ids, self.errors = socket, itertools.count(), []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self.new_tab()

    def send(self, method, **params):
        id = next(self._ids)
        self._socket.send(json.dumps({"id": id, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(2 * PATIENCE))).get("id") != id:
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def new_tab(self):
        self.context = self.send("browsingContext.create", type="tab")["context"]

    def open(self, url):
        self.send("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def resize(self, width, height):
        self.send(
            "browsingContext.setViewport", context=self.context, viewport={"width": width, "height": height}
        )

    def call(self, function, *texts):
        arguments = [{"type": "string", "value": text} for text in texts]
        target = {"context": self.context}
        answer = self.send(
            "script.callFunction",
            functionDeclaration=function,
            arguments=arguments,
            target=target,
            awaitPromise=True,
        )
        assert answer["type"] == "success", answer
        return answer["result"]

    def value(self, expression):
        return self.call(f"() => {expression}").get("value")

    def shows(self, text):
        assert until(lambda: text in self.value("document.body.textContent")), self.value(
            "document.body.innerText"
        )

    def find(self, text):
        found = until(lambda: self.call(FIND, text).get("sharedId"))
        assert found, f"nothing says {text}: {self.value('document.body.innerText')}"
        return {"sharedId": found}

    def click(self, text, times=1):
        move = {
            "type": "pointerMove",
            "x": 0,
            "y": 0,
            "origin": {"type": "element", "element": self.find(text)},
        }
        presses = [{"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}] * times
        self._perform("pointer", [move, *presses])

    def type(self, keys):
        self._perform("key", [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")])

    def choose(self, text, path):
        self.send("input.setFiles", context=self.context, element=self.find(text), files=[str(path)])

    def _perform(self, device, actions):
        self.send(
            "input.performActions",
            context=self.context,
            actions=[{"type": device, "id": device, "actions": actions}],
        )
