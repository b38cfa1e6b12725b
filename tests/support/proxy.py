"""A loopback TCP proxy that adds delay, limits bandwidth, counts bytes and cuts connections."""

import contextlib
import queue
import socket
import time

from support.servers import spawn


class Proxy:
    def __init__(self, target_port, round_trip_s=0.0, bits_per_s=float("inf")):
        self._target_port, self._round_trip_s, self._bits_per_s = target_port, round_trip_s, bits_per_s
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.bytes = {"up": 0, "down": 0}
        self.cut_at = {"up": float("inf"), "down": float("inf")}  # cut once, when the count passes this
        self.fault = self.cut  # or what else happens then, while the line waits
        self.refusing = False
        self.cuts = 0
        self._sockets = []
        spawn(self._accept)

    def cut(self):
        self.cuts += 1
        sockets, self._sockets = self._sockets, []
        for connection in sockets:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()

    def stop(self):
        self._listener.close()
        self.cut()

    def _accept(self):
        while True:
            near = self._listener.accept()[0]
            if self.refusing:
                near.close()
                continue
            time.sleep(self._round_trip_s)  # TCP's handshake
            far = socket.create_connection(("127.0.0.1", self._target_port))
            self._sockets += [near, far]
            for direction, source, sink in (("up", near, far), ("down", far, near)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                in_flight = queue.Queue(1024)
                spawn(self._take, source, in_flight)
                spawn(self._give, direction, sink, in_flight)

    def _take(self, source, in_flight):
        line_free_at = 0.0
        try:
            while data := source.recv(1 << 15):
                line_free_at = max(line_free_at, time.monotonic()) + 8 * len(data) / self._bits_per_s
                in_flight.put((line_free_at + self._round_trip_s / 2, data))
        finally:
            in_flight.put(None)

    def _give(self, direction, sink, in_flight):
        for due, data in iter(in_flight.get, None):
            time.sleep(max(0.0, due - time.monotonic()))
            sink.sendall(data)
            self.bytes[direction] += len(data)
            if self.bytes[direction] > self.cut_at[direction]:
                self.cut_at[direction] = float("inf")
                self.fault()
        sink.shutdown(socket.SHUT_WR)
