"""The options that both ends give a stream's socket."""

import contextlib
import ipaddress
import socket


def unpace_loopback(connection: socket.socket) -> None:
    """A congestion control that paces, such as BBR, makes a local transfer wait on timers, with no network to spare."""
    with contextlib.suppress(OSError):
        if hasattr(socket, "TCP_CONGESTION") and ipaddress.ip_address(connection.getpeername()[0]).is_loopback:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
