"""A web site on a loopback port that keeps its own tally."""

import threading
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LOOPBACK = ["127.0.0.1/32"]


class Site:
    def __init__(self, *, host="127.0.0.1", tls=None):
        self.routes = {}
        self.requests = []  # paths, in order of arrival
        self.received = []  # (headers, body) of each
        self.bytes = 0  # of the bodies served by `page`, before any compression
        self.go_on = threading.Event()  # ends every stall
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer((host, 0), _Handler)
        self._server.site = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"http://{host}:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.go_on.set()
        self._server.shutdown()
        self._server.server_close()

    def route(self, path, serve):
        self.routes[path] = serve
        return self.url + path

    def page(self, path, body=b"", *, status=200, type="text/html", stall=False, **headers):
        body = body.encode() if isinstance(body, str) else body
        wire = zlib.compress(body, wbits=31) if headers.get("content_encoding") == "gzip" else body

        def serve(out):
            if stall:
                self.go_on.wait(60)
            with self._lock:
                self.bytes += len(body)
            out.write(head(status, content_type=type, content_length=len(wire), **headers) + wire)

        return self.route(path, serve)

    def links(self, path, *targets, **options):
        return self.page(path, "".join(f'<a href="{t}">{t}</a> ' for t in targets), **options)

    def tree(self, size):
        """Page n links home and to pages 2n+1 and 2n+2."""
        for n in range(size):
            self.links(f"/{n or ''}", "/", *(f"/{c}" for c in (2 * n + 1, 2 * n + 2) if c < size))
        return self.url

    def redirect(self, path, to):
        return self.page(path, "moved", status=302, location=to)

    def drip(self, path, start, drop=b"x"):
        """Sends `start`, and then one `drop` after another."""

        def serve(out):
            out.write(start)
            while not self.go_on.wait(0.02):
                out.write(drop)

        return self.route(path, serve)

    def bomb(self, path, filling=b"a"):
        """1 GiB of `filling` in about 1 MB of gzip."""
        gzip = zlib.compressobj(wbits=31)
        first, again = (
            gzip.compress(filling * (2**20 // len(filling))) + gzip.flush(zlib.Z_FULL_FLUSH)
            for _ in range(2)
        )
        start = head(content_type="text/html", content_encoding="gzip")
        return self.route(path, lambda out: out.write(start + first + again * 1023))


def head(status=200, **headers):
    lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items()]
    return f"HTTP/1.1 {status} X\r\n{''.join(lines)}\r\n".encode()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        site.received.append((self.headers, body))
        site.requests.append(self.path)
        with suppress(OSError):  # the client hung up
            site.routes.get(self.path, lambda out: out.write(head(404)))(self.wfile)

    do_POST = do_GET
