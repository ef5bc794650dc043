"""A file server on loopback that misbehaves on request."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer


class Server(HTTPServer):
    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
            self.url = self.url.replace("http:", "https:")
        self.files = {}
        self.moved_to = None  # the server to which every request is redirected
        self.ranges = True
        self.cuts = []  # for each coming answer, the bytes after which its connection is closed
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers))
        if server.moved_to:
            self.send_response(302)
            self.send_header("Location", server.moved_to.url + self.path)
            self.end_headers()
            return
        content = server.files.get(self.path.partition("?")[0].rpartition("/")[2])
        if content is None:
            self.send_error(404)
            return
        size, start = len(content), 0
        if server.ranges and "Range" in self.headers:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            span = f"{start}-{size - 1}" if start < size else "*"
            self.send_response(206 if start < size else 416)
            self.send_header("Content-Range", f"bytes {span}/{size}")
        else:
            self.send_response(200)
        self.send_header("Content-Length", str(len(content[start:])))
        self.end_headers()
        self.wfile.write(content[start:][: server.cuts.pop(0) if server.cuts else None])

    def log_message(self, *arguments):
        pass
