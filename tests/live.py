"""A notebook open in a live kernel, whose cells a test runs one at a time as a person would."""

import json
from ast import literal_eval
from contextlib import contextmanager

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from evallib.bundled import NOTEBOOKS

PATIENCE = 600  # seconds


class CellFailed(Exception):
    pass


class LiveNotebook:
    def __init__(self, manager, client, number):
        [file] = NOTEBOOKS.glob(f"{number}_*.ipynb")
        cells = json.loads(file.read_bytes())["cells"]
        self.cells = {c["id"]: "".join(c["source"]) for c in cells if c["cell_type"] == "code"}
        self.tags = {cell["id"]: cell["metadata"].get("tags", []) for cell in cells}
        self.manager, self.client = manager, client
        self.printed = ""  # to either stream
        self.in_red = ""  # to stderr, which JupyterLab shows as it shows errors
        self.shown = []  # each displayed output, by media type

    def tagged(self, tag):
        return [name for name in self.cells if tag in self.tags[name]]

    def set(self, **parameters):
        """Types values into the parameters cell, without running it."""
        [cell] = self.tagged("parameters")
        for name, value in parameters.items():
            self.cells[cell] += f"\n{name} = {json.loads(json.dumps(value, default=str))!r}"

    def run(self, *names):
        """These cells, or all."""
        for name in names or self.cells:
            self.execute(self.cells[name])

    def run_from(self, name):
        self.run(*list(self.cells)[list(self.cells).index(name) :])

    def interrupt(self):
        self.manager.interrupt_kernel()

    def value(self, expression):
        """It must be plain data. Asking leaves no trace in the kernel's history."""
        asked = {"value": f"__import__('json').dumps({expression}, default=str)"}
        found = self.execute("", silent=True, user_expressions=asked)["user_expressions"]["value"]
        if found["status"] != "ok":
            raise CellFailed(f"{found['ename']}: {found['evalue']}")
        return json.loads(literal_eval(found["data"]["text/plain"]))

    def execute(self, code, **options):
        def keep(message):
            content = message["content"]
            self.printed += content.get("text", "")
            if content.get("name") == "stderr":
                self.in_red += content["text"]
            if message["msg_type"] == "display_data":
                self.shown.append(content["data"])

        reply = self.client.execute_interactive(
            code, output_hook=keep, timeout=PATIENCE, stop_on_error=False, **options
        )["content"]
        if reply["status"] != "ok":
            raise CellFailed(f"{reply['ename']}: {reply['evalue']}")
        return reply


@contextmanager
def live(number, **parameters):
    manager = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    manager.start_kernel()
    client = manager.blocking_client()
    try:
        client.start_channels()
        client.wait_for_ready(PATIENCE)
        notebook = LiveNotebook(manager, client, number)
        notebook.set(**parameters)
        yield notebook
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
