"""Stands between a gateway and `lrp serve`: it shows what is sent, and can misbehave."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


class Relay:
    """Set `reply` to (status, bytes) to answer in the service's place, or `hang` to not answer."""

    def __init__(self, service_url):
        self._service = httpx.Client(base_url=service_url, trust_env=False, timeout=60)
        self._port, self._released = 0, threading.Event()
        self.reset()

    def reset(self):
        self._released.set()
        self._released = threading.Event()
        self.reply, self.hang = None, False
        self.bodies = {"/route": [], "/feedback": []}
        self.feedback_statuses = []

    def __enter__(self):
        self._listen()
        self.url = f"http://127.0.0.1:{self._port}/route"
        return self

    def __exit__(self, *_):
        self._stop()
        self._service.close()

    @contextmanager
    def down(self):
        self._stop()
        try:
            yield
        finally:
            self._listen()

    def _answer(self, path, content, token):
        self.bodies[path].append(json.loads(content))
        if path == "/route" and self.hang:
            self._released.wait(60)
        if path == "/route" and self.reply:
            return self.reply
        response = self._service.post(path, content=content, headers={"X-LRP-Auth": token})
        if path == "/feedback":
            self.feedback_statuses.append(response.status_code)
        return response.status_code, response.content

    def _listen(self):
        relay = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                content = self.rfile.read(int(self.headers["Content-Length"]))
                status, reply = relay._answer(self.path, content, self.headers["X-LRP-Auth"])
                self.send_response(status)
                self.send_header("Location", relay.url)
                self.send_header("Content-Length", str(len(reply)))
                self.end_headers()
                self.wfile.write(reply)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self._port), Handler)
        self._server.handle_error = lambda *_: None  # a gateway that gave up has hung up
        self._port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def _stop(self):
        self._released.set()
        self._server.shutdown()
        self._server.server_close()
