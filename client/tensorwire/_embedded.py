"""The embedded server: a child process on a free loopback port, which ends with its parent."""

import importlib.util
import os
import secrets
import subprocess
import sys

from tensorwire_schemas.errors import TransportError

_SERVER_PACKAGES = ("fastapi", "uvicorn", "llvmlite", "pydantic_settings")


class EmbeddedServer:
    def __init__(self, data_dir: str | os.PathLike[str] | None) -> None:
        if not all(map(importlib.util.find_spec, _SERVER_PACKAGES)):
            raise TransportError(
                "there is no server to use. Either give the URL of one, as connect(url) or TENSORWIRE_URL, "
                'or install the embedded server: in tensorwire\'s checkout, pip install ".[server]"'
            )
        self.token = secrets.token_hex(24)
        command = [sys.executable, "-P", "-m", "tensorwire_server", "embedded"]
        if data_dir is not None:
            command.append(f"--data-dir={os.path.abspath(os.path.expanduser(data_dir))}")
        # It watches its standard input, which closes however this process ends. Its own session keeps
        # a Ctrl-C at the terminal from reaching it.
        self._process = subprocess.Popen(
            command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._leash = self._process.stdin
        try:
            with self._process.stdout as output:
                self._leash.write(f"{self.token}\n".encode())
                answer = output.readline().decode().strip()
        except BaseException:
            self.stop()
            raise
        if not answer.isdigit():
            self.stop()
            raise TransportError(f"the embedded server did not start: {answer or 'see its output on standard error'}")
        self.url = f"http://127.0.0.1:{answer}"

    def stop(self) -> None:
        self._leash.close()
        self._process.kill()
        self._process.wait()

    def disown(self) -> None:
        """In a forked child, which must not keep the server alive."""
        self._leash.close()
