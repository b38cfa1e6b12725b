"""Anthropic's Messages API on loopback. It checks the key and the request's form, and gives scripted answers."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-ant-only-for-tests"
_ERRORS = {400: "invalid_request_error", 401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error"}


def says(text, stop_reason="end_turn"):
    content = [
        {"type": "thinking", "thinking": "```python\nnot this\n```", "signature": "x"},
        {"type": "text", "text": text},
    ]
    usage = {"input_tokens": 100, "cache_read_input_tokens": 1000, "output_tokens": 10}
    known = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "stop_sequence": None}
    return 200, {**known, "content": content if text else [], "stop_reason": stop_reason, "usage": usage}


def fails(status, message="Not now."):
    return status, {"type": "error", "error": {"type": _ERRORS.get(status, "overloaded_error"), "message": message}}


class MessagesApi(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers, self.requests = [], []
        self.env = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{self.server_port}", "ANTHROPIC_API_KEY": KEY}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        key = self.headers["x-api-key"] or self.headers["Authorization"].removeprefix("Bearer ")
        if key != KEY:
            answer = fails(401, f"invalid x-api-key {key}")
        elif self.path != "/v1/messages" or not {"model", "max_tokens", "messages"} <= body.keys():
            answer = fails(400)
        else:
            answer = self.server.answers.pop(0)
        if answer is None:
            return  # the connection drops
        data = json.dumps(answer[1]).encode()
        self.send_response(answer[0])
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            "retry-after-ms": 1,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
