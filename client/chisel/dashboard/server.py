"""HTTP on loopback: which address gets which page."""

import contextlib
import os
import re
import shutil
import socketserver
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qsl

from chisel.dashboard import listing, pages, trends
from chisel.dashboard.run_index import NotFound, RunIndex
from chisel.errors import ChiselError, InputError, UsageError

# With any port, since `ssh -L` may forward from another. A web page that points its own name at 127.0.0.1 fails this.
_OUR_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.I)
_TYPES = {
    ".json": "application/json",
    ".gz": "application/gzip",
    ".csv": "text/csv",
    ".log": "text/plain; charset=utf-8",
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # each page holds the rest of its policy
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Server(socketserver.ThreadingTCPServer):
    """Not HTTPServer, which looks up this machine's name and can take seconds over that."""

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # there it would let two servers share a port

    def __init__(self, root: Path, port: int) -> None:
        self.index = RunIndex(root)
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            hint = "Choose another with --port; 0 takes any free one."
            raise UsageError(f"Cannot listen on port {port}: {error.strerror}.", hint) from error

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}/"


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the browser went on to another page
            super().handle()

    def do_GET(self) -> None:
        hosts = self.headers.get_all("Host", [])
        if len(hosts) != 1 or not _OUR_HOST.fullmatch(hosts[0]):
            refusal = UsageError("The dashboard answers only to 127.0.0.1 and localhost.", f"Open {self.server.url}.")
            return self._send_page(pages.failure(refusal), HTTPStatus.FORBIDDEN)
        try:
            answer = _route(self.server.index, self.path)
        except ChiselError as error:
            status = HTTPStatus.NOT_FOUND if isinstance(error, NotFound) else HTTPStatus.BAD_REQUEST
            return self._send_page(pages.failure(error), status)
        except (OSError, TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            damage = InputError(f"A run's files are damaged or gone: {error}.", "`chisel history` lists the runs.")
            return self._send_page(pages.failure(damage), HTTPStatus.INTERNAL_SERVER_ERROR)
        return self._send_file(answer) if isinstance(answer, Path) else self._send_page(answer, HTTPStatus.OK)

    def _send_page(self, page: str, status: HTTPStatus) -> None:
        body = page.encode(errors="replace")
        self._begin(status, "text/html; charset=utf-8", len(body), {})
        self.wfile.write(body)

    def _send_file(self, path: Path) -> None:
        with path.open("rb") as file:
            run_id = path.relative_to(self.server.index.root).parts[0]
            way = "inline" if path.suffix == ".log" else "attachment"
            name = {"Content-Disposition": f'{way}; filename="{run_id}-{path.name}"'}
            self._begin(HTTPStatus.OK, _TYPES[path.suffix], os.fstat(file.fileno()).st_size, name)
            shutil.copyfileobj(file, self.wfile)

    def _begin(self, status: HTTPStatus, content_type: str, size_bytes: int, more: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {
            **_HEADERS,
            **more,
            "Content-Type": content_type,
            "Content-Length": str(size_bytes),
        }.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        """A line for each click would bury the address in the terminal."""


def _route(index: RunIndex, address: str) -> str | Path:
    path, _, rest = address.partition("?")
    query = dict(parse_qsl(rest))
    match path.split("/")[1:]:
        case [""]:
            return listing.page(index, query.get("from"), query.get("q", ""))
        case ["trends"]:
            return trends.page(index, query.get("q", ""))
        case ["diff"] if query.keys() >= {"before", "after"}:
            return pages.difference(index.run(query["before"]), index.run(query["after"]))
        case ["diff"]:
            raise UsageError("A comparison needs two runs.", "In the list of runs, choose one before and one after.")
        case ["runs", run_id] | ["runs", run_id, ""]:
            return pages.report(index, index.run(run_id))
        case ["runs", run_id, *name] if file := index.downloads(index.run(run_id)).get("/".join(name)):
            return file
    raise NotFound("such page")
