"""Addresses for servers that other programs open, with no gap in which a busy machine could fail them."""

import socket


def reserve_port():
    """A loopback port that the system gives to nobody else for a minute, but that SO_REUSEADDR may bind.

    One that is merely closed can go to another test's socket before the server gets to it.
    """
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()  # the end that closes first stays in TIME_WAIT
        return server.getsockname()[1]


def is_listening(path):
    """A Unix socket's file appears at bind(), and refuses until listen()."""
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(str(path)) == 0
