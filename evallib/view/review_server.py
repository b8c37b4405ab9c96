"""Serves the review form, and nothing else, to the reviewer's browser.

It is Jupyter's server, for its token, its flags and its checks of host and origin. It has none of
its services, so there is no kernel, terminal or file browser, and it reads no configuration file.
"""

import asyncio
import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import quote, urlencode

from jupyter_server.base.handlers import JupyterHandler
from jupyter_server.serverapp import ServerApp
from jupyter_server.serverapp import flags as SERVER_FLAGS
from jupyter_server.utils import url_path_join
from jupyterlab.labapp import LabApp
from pydantic import ValidationError
from tornado import web

from evallib.view.review_form import Request, ReviewForm
from evallib.view.templates import FOLDER, macro, style

POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# Drawing a document takes seconds, and answers must be saved meanwhile.
DRAWING = ThreadPoolExecutor(1)


class _Handler(JupyterHandler):
    content_security_policy = POLICY

    def initialize(self, form: ReviewForm) -> None:
        self.form = form
        self.set_header("Cache-Control", "no-store")


class _Page(_Handler):
    @web.authenticated
    def get(self) -> None:
        styles = style() + (FOLDER / "review.css").read_text(encoding="utf-8")
        self.finish(macro("review_page")(self.form, self.xsrf_token.decode(), styles))

    @web.authenticated
    async def post(self) -> None:
        try:
            request = Request.model_validate_json(self.request.body)
        except ValidationError:
            raise web.HTTPError(400) from None
        if request.action == "pane":
            self.finish(await asyncio.wrap_future(DRAWING.submit(self.form.respond, request)))
        else:
            self.finish(self.form.respond(request))

    @web.authenticated
    async def delete(self) -> None:
        await self.finish({})
        self.settings["serverapp"].io_loop.stop()


class _Script(_Handler):
    @web.authenticated
    def get(self) -> None:
        self.set_header("Content-Type", "text/javascript")
        self.finish((FOLDER / "review.js").read_bytes())


class _File(_Handler):
    @web.authenticated
    def get(self, address: str) -> None:
        """Send a file that the form has shown, to be saved and never to be opened here."""
        if not (file := self.form.files.get(address)):
            raise web.HTTPError(404)
        self.set_header("Content-Type", "application/octet-stream")
        self.set_header("Content-Disposition", f"attachment; filename*=UTF-8''{quote(file.name)}")
        self.finish(file.read_bytes())


class FormServer(ServerApp):
    default_services = ("auth",)  # type: ignore[assignment]
    flags = LabApp.flags | SERVER_FLAGS  # so that the same flags serve `evallib lab` too

    def load_config_file(self, *_: Any, **__: Any) -> None:
        """A user's settings for Jupyter may turn off the token, or listen on every address."""

    def init_webapp(self) -> None:
        """The contents manager would serve the current folder, even with no service."""
        self.contents_manager.files_handler_class = None
        super().init_webapp()

    def init_signal(self) -> None:
        """Ctrl+C stops it at once, and the command carries on."""

    def print_address(self) -> None:
        token = urlencode({"token": self.identity_provider.token})
        address = f"{url_path_join(self.connection_url, 'review')}?{token}"
        print(f"The review is running at {address}", file=sys.stderr, flush=True)


def serve(form: ReviewForm, flags: list[str]) -> None:
    """Serve the form until the reviewer ends the review, or Ctrl+C is pressed."""
    server = FormServer(log_level=logging.WARNING)
    server.initialize(
        ["--ServerApp.default_url=/review", "--ServerApp.open_browser=True", *flags],
        find_extensions=False,
    )
    routes = {"review": _Page, r"review\.js": _Script, r"(file/\w+)": _File}
    handlers = [
        (url_path_join(server.base_url, at), to, {"form": form}) for at, to in routes.items()
    ]
    server.web_app.add_handlers(".*$", handlers)  # type: ignore[no-untyped-call]
    server.identity_provider.token_generated = False  # or Jupyter prints three more addresses
    server.io_loop.add_callback(server.print_address)  # once it listens
    try:
        server.start()
    finally:
        server.http_server.stop()
        server.remove_server_info_file()
        server.remove_browser_open_files()
