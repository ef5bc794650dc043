"""A proxy on loopback in front of a mock of S3. It counts requests, and fails on demand."""

import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CODES = {403: "AccessDenied", 500: "InternalError", 503: "SlowDown"}
HANG_UP, CUT_SHORT = "hang up", "cut short"


class Gateway(ThreadingHTTPServer):
    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.endpoint = upstream, f"127.0.0.1:{self.server_port}"
        self.requests = []  # their methods
        # From a request's method and path to a status, HANG_UP, CUT_SHORT, or None to pass it on.
        self.fault = lambda method, path: None
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def _answer(self):
        self.server.requests.append(self.command)
        body, fault = self._body(), self.server.fault(self.command, self.path)
        self.close_connection = True
        if fault == HANG_UP:
            return
        if isinstance(fault, int):
            content = f"<Error><Code>{CODES[fault]}</Code></Error>".encode() if fault in CODES else b""
            status, headers = fault, [("Content-Length", len(content))]
        else:
            status, headers, content = self._pass_on(body)
        self.send_response_only(status)
        for name, value in [*headers, ("Connection", "close")]:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content[: len(content) // 2] if fault == CUT_SHORT else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _answer

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:size])
        self.rfile.readline()
        return b"".join(chunks)

    def _pass_on(self, body):
        headers = {k: v for k, v in self.headers.items() if k.lower() not in ("expect", "transfer-encoding")}
        upstream = http.client.HTTPConnection(self.server.upstream)
        upstream.request(self.command, self.path, body, headers)
        with upstream.getresponse() as response:
            return response.status, response.getheaders(), response.read()

    def log_message(self, *arguments):
        pass
