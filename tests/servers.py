"""Real server processes for the tests."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import httpx

import tensorwire as tw

TOKEN = "a-token-for-tests"


def clean_environment(home, **variables):
    """This process's environment, without its tensorwire settings and with folders of its own."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("TENSORWIRE_")}
    return inherited | {f"XDG_{kind.upper()}_HOME": f"{home}/{kind}" for kind in ("data", "state", "cache")} | variables


class Server:
    """`tensorwire serve` on a free loopback port. `program` may be a script that takes the same arguments."""

    def __init__(self, home, *flags, device="cpu", token=TOKEN, program=("-m", "tensorwire_server"), **variables):
        self.token = token
        self.log = Path(home, "server.log")
        self.environment = clean_environment(home, **variables, **({"TENSORWIRE_TOKEN": token} if token else {}))
        command = [sys.executable, *program, "serve", "--port", "0", "--device", device, *flags]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)
        while not (found := re.search(r"Serving (https?://[^;]+);", self.log.read_text())):
            assert self.process.poll() is None, self.log.read_text()
            time.sleep(0.02)
        self.origin = found[1].replace("0.0.0.0", "127.0.0.1")
        pin = re.search(r"#pin=\S+", self.log.read_text())
        self.url = self.origin + (pin[0] if pin else "")
        self.port = httpx.URL(self.url).port
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(base_url=self.origin, headers=headers, verify=False, trust_env=False, timeout=120)

    def connect(self):
        return tw.connect(self.url, token=self.token)

    def stop(self):
        self.http.close()
        self.process.terminate()
        self.process.wait()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()


class Host:
    """`tensorwire serve` with several CPU servers, which are each other's peers."""

    def __init__(self, home, count, *flags, token=TOKEN, **variables):
        self.token = token
        self.log = Path(home, "host.log")
        self.environment = clean_environment(home, **variables, TENSORWIRE_TOKEN=token)
        devices = ",".join(["cpu"] * count)
        command = [sys.executable, "-m", "tensorwire_server", "serve", "--port", "0", "--device", devices, *flags]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)
        while not (found := re.search(r"TENSORWIRE_SERVERS=(\S+)\n", self.log.read_text())):
            assert self.process.poll() is None, self.log.read_text()
            time.sleep(0.02)
        self.urls = found[1].split(",")

    def connect(self, token=None):
        return [tw.connect(url, token=token or self.token) for url in self.urls]

    def member(self, index):
        """The process of one of its servers."""
        import psutil

        port = httpx.URL(self.urls[index]).port
        children = psutil.Process(self.process.pid).children()
        return next(child for child in children if any(c.laddr.port == port for c in child.net_connections()))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        assert self.process.wait() == 0, self.log.read_text()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()


def certificate(folder):
    """The files of an operator's certificate for 127.0.0.1, and of its key."""
    chain, key = Path(folder, "chain.pem"), Path(folder, "key.pem")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=tests -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", chain, "-keyout", key], check=True, capture_output=True)
    return chain, key


def eventually(condition, seconds=30):
    """Waits for something that another process does in its own time."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
