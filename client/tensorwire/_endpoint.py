"""From a URL and a token to an HTTP client. No error repeats the URL as given, which may have a token pasted in."""

import contextlib
import ipaddress
import os
import re
import ssl
import sys
import threading
import urllib.request

import httpx

from tensorwire_schemas import __version__
from tensorwire_schemas.discovery import LocalServer, record_path
from tensorwire_schemas.errors import GENERATED_TOKEN, ArgumentError, TlsError, TransportError
from tensorwire_schemas.messages import PROTOCOL_VERSION, Hello, Welcome

from ._carriers import error_of
from ._pinning import WrongPinError, pinned_context

_PIN = re.compile(r"pin=([A-Za-z0-9_-]{43})")
_SHORTEST_SECRET = 16
"""A shorter token may be in a host's name by chance."""
_FORM = (
    "the server's URL must look like http://HOST:8470 or https://HOST:8470#pin=PIN, with the token given apart from "
    "it, as TENSORWIRE_TOKEN or connect(token=...)"
)


def _parse(text: str, token: str) -> tuple[httpx.URL, str | None]:
    """The URL without its pin, and the pin."""
    address, _, fragment = text.partition("#")
    if GENERATED_TOKEN.search(text) or (len(token) >= _SHORTEST_SECRET and token in text):
        raise ArgumentError(_FORM)
    if (pin := _PIN.fullmatch(fragment)) is None and fragment:
        raise ArgumentError(f"the pin is malformed; copy the whole of what `tensorwire url` prints: {_FORM}")
    url = None
    with contextlib.suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(address if "://" in address else f"{'https' if pin else 'http'}://{address}")
    if url is None or url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query:
        raise ArgumentError(_FORM)
    if pin and url.scheme == "http":
        raise ArgumentError("a URL with a pin must start with https://")
    return url, pin[1] if pin else None


def _port(url: httpx.URL) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _loopback_address(host: str) -> str | None:
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
        return str(address) if address.is_loopback else None
    return None


def _local_server(address: str, port: int) -> tuple[str, str | None] | None:
    """The token and pin of a server that this account runs on that port now. They are never used anywhere else."""
    if sys.platform == "win32":  # no server runs there, and signal 0 is Ctrl-C
        return None
    with contextlib.suppress(OSError, ValueError, RuntimeError):  # the last if the account has no home
        server = LocalServer.model_validate_json(record_path(address, port).read_bytes())
        os.kill(server.pid, 0)  # raises unless the process exists
        return server.token_file.read_text().strip(), server.pin
    return None


def _proxy(url: httpx.URL) -> str | None:
    """The environment's. Unlike httpx, this reads ranges such as 10.0.0.0/8 in `no_proxy`, as curl does."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{_port(url)}"):
        return None
    for entry in map(str.strip, proxies.get("no", "").split(",")):
        with contextlib.suppress(ValueError):
            if entry == "*" or ipaddress.ip_address(url.host) in ipaddress.ip_network(entry, strict=False):
                return None
    return proxy if "://" in proxy else f"http://{proxy}"


class Endpoint:
    def __init__(self, text: str, token: str | None) -> None:
        token = (token or os.environ.get("TENSORWIRE_TOKEN", "")).strip()
        url, pin = _parse(text, token)
        self._local = _loopback_address(url.host)
        if not token and self._local and (found := _local_server(self._local, _port(url))):
            token, pin = found[0], pin or (found[1] if url.scheme == "https" else None)
            url = url.copy_with(host=self._local)  # "localhost" may also lead to someone else's server on ::1
        if not token.isprintable():
            raise ArgumentError("the token holds a control character, such as a line break")
        self.url = str(url).rstrip("/") + (f"#pin={pin}" if pin else "")
        self._origin = f"{url.scheme}://{url.netloc.decode()}"
        self._proxy = None if self._local else _proxy(url)
        self._context = pinned_context(pin) if pin else httpx.create_ssl_context(verify=url.scheme == "https")
        self._base_url = url
        self._headers = {b"Authorization": f"Bearer {token}".encode()} if token else {}
        self.http = self.new_client()

    def new_client(self) -> httpx.Client:
        transport = httpx.HTTPTransport(verify=self._context, proxy=self._proxy)
        # Ctrl-C can leave the pool's own lock held, and the pool then waits for it while it handles that exception.
        vars(transport._pool)["_optional_thread_lock"] = threading.RLock()
        timeout = httpx.Timeout(30, connect=10)
        return httpx.Client(base_url=self._base_url, headers=self._headers, timeout=timeout, transport=transport)

    def replace_client(self) -> None:
        """One that was interrupted may hold locks, and requests that never end."""
        old, self.http = self.http, self.new_client()
        old.close()

    def check_scheme(self) -> None:
        """Asks without the token, so that a mistaken http:// does not put it on the network in the clear."""
        if self.http.base_url.scheme == "http" and not self._local:
            request = self.http.build_request("GET", "/healthz")
            request.headers.pop("Authorization", None)
            response = self.http.send(request)
            if response.status_code == TlsError.status:
                raise error_of(response)
            if response.status_code == httpx.codes.BAD_REQUEST and "HTTPS" in response.text:  # as nginx answers
                raise TlsError(f"{self._origin} expects TLS. Use https://.")

    def open_session(self) -> Welcome:
        self.check_scheme()
        hello = Hello(protocol=PROTOCOL_VERSION, version=__version__)
        response = self.http.post("/v1/sessions", json=hello.model_dump())
        if response.status_code == httpx.codes.CREATED:
            with contextlib.suppress(ValueError):
                return Welcome.model_validate_json(response.content)
        if response.status_code == httpx.codes.NOT_FOUND and self._base_url.path != "/":
            raise TransportError(
                f"no server is at this URL's path. Unless a proxy needs it, leave the path out: {self._origin}"
            )
        raise error_of(response)

    def explain(self, error: httpx.TransportError) -> TransportError | TlsError:
        """Why the first connection failed, and what to do."""
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, ssl.SSLError):
            cause = cause.__cause__ or cause.__context__
        if isinstance(cause, WrongPinError):
            return TlsError(f"{self._origin}: {cause}")
        if isinstance(cause, ssl.SSLCertVerificationError):
            return TlsError(
                f"the certificate of {self._origin} is not trusted ({cause.verify_message}). Use the URL with a pin "
                "that `tensorwire url` prints on the server, or name its authority's certificate in SSL_CERT_FILE."
            )
        if cause is not None and cause.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            return TlsError(f"{self._origin} does not speak TLS. Use http://, or start the server with --tls on.")
        if self._proxy is not None:
            return TransportError(
                f"cannot reach a server at {self._origin} through the environment's proxy ({error}). "
                f"To go directly, add {self.http.base_url.host} to no_proxy."
            )
        port = "" if self._base_url.port else " The URL names no port; the usual one is 8470."
        start = "`tensorwire serve`" if self._local else "`tensorwire serve --host 0.0.0.0` there"
        return TransportError(
            f"cannot reach a server at {self._origin} ({error}).{port} "
            f"Check the host and port, or start one with {start}."
        )
