"""Other ways to hold float32 arrays in another process. Each module has a client, and runs as its server.

They compute with NumPy on the host, whatever the device, and have no authentication or validation to pay for.
"""

import socket

HOST = "127.0.0.1"


def announce(port: int) -> None:
    print(f"Serving {HOST}:{port}", flush=True)


def without_delay(connection: socket.socket) -> socket.socket:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def accept() -> socket.socket:
    """Listens on a free port for one client."""
    with socket.create_server((HOST, 0)) as listener:
        announce(listener.getsockname()[1])
        return without_delay(listener.accept()[0])


def dial(port: int) -> socket.socket:
    return without_delay(socket.create_connection((HOST, port)))
