"""The thin client works without what only Linux, or only Unix, has. This imitates other systems; it is not one."""

import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, errno, os, pathlib, select, selectors, signal, socket, sys
import httpcore, httpx, numpy as np  # they are portable, and choose what to use as they are imported

system, url, token, folder = sys.argv[1:]
lacking = {
    os: "sched_getaffinity posix_fadvise fdatasync eventfd memfd_create pipe2 O_DIRECT O_TMPFILE",
    select: "epoll",
    selectors: "EpollSelector",
    socket: "TCP_KEEPIDLE TCP_CONGESTION TCP_QUICKACK TCP_CORK TCP_USER_TIMEOUT MSG_MORE MSG_NOSIGNAL",
}
if system == "win32":
    lacking[os] += " fork register_at_fork getuid geteuid sched_yield fchmod killpg setsid pread readv writev sysconf"
    lacking[select] += " poll POLLIN"
    lacking[selectors] += " PollSelector"
    lacking[socket] += " MSG_DONTWAIT"
    lacking[signal] = "SIGKILL SIGPIPE SIGALRM SIGHUP setitimer pthread_sigmask"
    socket.socket.sendmsg = socket.socket.recvmsg = socket.socket.recvmsg_into = None
    os.kill = lambda *arguments: sys.exit("there, signal 0 is Ctrl-C")
    sys.modules["httpcore._utils"].sys = type("sys", (), {"platform": system})
for module, names in lacking.items():
    for name in names.split():
        vars(module).pop(name, None)

import tensorwire as tw
from tensorwire import _carriers
from tensorwire_schemas.discovery import LocalServer, record_path

_carriers._MAX_READ = longest = 1 << 19  # in place of a download of over 2 GiB, which macOS refuses in one call
receive = socket.socket.recv_into


def recv_into(self, buffer, count=0):
    assert (count or len(buffer)) <= longest
    return receive(self, buffer, count)


socket.socket.recv_into = recv_into
a, file = np.arange(300_000.0), pathlib.Path(folder, "a.safetensors")
with tw.connect(url, token=token) as dev:
    x = tw.asarray(a) + 1
    assert (dev.carrier, asyncio.run(x[1].numpy_async())) == ("stream", 2)
    for _ in range(2):
        tw.save_safetensors(file, {"x": x})
    assert np.array_equal(tw.load_safetensors(file)["x"].numpy(), a + 1)

# A record, as a server in a container or in WSL may leave in a shared folder.
(secret := pathlib.Path(folder, "token")).write_text(token)
(record := record_path("127.0.0.1", httpx.URL(url).port)).parent.mkdir(parents=True)
record.write_text(LocalServer(pid=os.getpid(), token_file=secret).model_dump_json())
sys.platform = system
try:
    tw.connect(url).close()
    print("found")
except tw.AuthenticationError:
    print("not found")
"""


@pytest.mark.parametrize(("system", "token"), [("darwin", "found"), ("win32", "not found")])
def test_the_client_needs_nothing_that_other_systems_lack(server, tmp_path, system, token):
    command = [sys.executable, "-c", PROGRAM, system, server.url, server.token, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert (done.stdout.strip(), done.stderr) == (token, "")
