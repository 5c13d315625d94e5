"""This module runs a server on loopback that receives a sweep's notices."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "madeup7c41e9"
"""This is in the path of the server's address, and must appear nowhere else."""


class Webhook(ThreadingHTTPServer):
    """A Webhook serves for the length of a `with` block, and keeps the JSON that is posted to it.

    `url` is its address, `notices` holds the JSON and `paths` the requests' paths. It answers with
    `status`, or never if that is None.
    """

    def __init__(self, status=200):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.status, self.notices, self.paths, self.closed = status, [], [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/hook/{TOKEN}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.paths.append(self.path)
        self.server.notices.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if self.server.status is None:
            self.server.closed.wait()
            return
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *_):
        pass


def files_with_token(folder):
    """Return the files below a folder that hold `TOKEN`."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path for path in files if TOKEN.encode() in path.read_bytes()]
