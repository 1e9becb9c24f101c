"""An S3 server and a slow or failing link to it, both on loopback. The tests use them too.

As a script: `loopback.py PORT RATE DELAY` runs a proxy to that port, and prints its own.
"""

import json
import re
import socket
import socketserver
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

HOST, BUCKET, KEY = "127.0.0.1", "bucket", "dummy"
_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) /")
_SLOW_DOWN_BODY = (
    b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"
)
_SLOW_DOWN = b"HTTP/1.1 503 Slow Down\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s" % (
    len(_SLOW_DOWN_BODY),
    _SLOW_DOWN_BODY,
)


def environment(port: int) -> dict[str, str]:
    """Points every S3 client at that port, and keeps it from looking anywhere else."""
    return {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://{HOST}:{port}",
        "S3_ENDPOINT": f"http://{HOST}:{port}",  # For tensorflow-io.
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": KEY,
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": "/dev/null",
        "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
        "NO_PROXY": HOST,
        "no_proxy": HOST,
    }


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def _accepts(port: int, path: str, body: bytes = b"") -> bool:
    connection = HTTPConnection(HOST, port, timeout=20)
    with suppress(OSError):
        connection.request("PUT", path, body)
        return connection.getresponse().status in (200, 409)
    return False


@contextmanager
def seaweed(folder: Path) -> Iterator[int]:
    """Runs SeaweedFS's `weed` with an empty bucket, and gives its S3 port."""
    names = [
        f"{n}.port{kind}" for n in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    actions = ["Admin", "Read", "Write", "List"]
    user = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": KEY}], "actions": actions}
    users = {"identities": [user, {"name": "anonymous", "actions": actions}]}
    (folder / "users.json").write_text(json.dumps(users))
    command = [
        *("setpriv", "--pdeathsig=KILL"),  # So that it ends even if we are killed.
        *("weed", "server", "-s3", "-dir=.", f"-ip={HOST}", f"-ip.bind={HOST}"),
        *("-master.telemetry=false", "-s3.port.iceberg=0", "-s3.config=users.json"),
        *("-master.raftHashicorp", "-master.volumeSizeLimitMB=4000", "-volume.max=20"),
        *("-volume.minFreeSpace=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    port, log = ports["s3.port"], folder / "log"
    with (
        log.open("w") as file,
        subprocess.Popen(command, cwd=folder, stdout=file, stderr=file) as weed,
    ):
        try:
            deadline = time.monotonic() + 90
            while not (
                _accepts(port, f"/{BUCKET}") and _accepts(port, f"/{BUCKET}/up", bytes(9999))
            ):
                if weed.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.2)
            yield port
        finally:
            weed.kill()


class Proxy(socketserver.ThreadingTCPServer):
    """Adds `delay` to each request, and sends at most `rate` bytes a second over all connections.

    Each GET under `prefix` takes the first of `failures`, if there is one: "503", "drop" (in the
    middle of the answer) or "silence". While `outage` is "503" or "close", every request gets a
    503 SlowDown, or has its connection closed.
    """

    daemon_threads, request_queue_size = True, 256

    def __init__(self, target: int, rate: float = float("inf"), delay: float = 0) -> None:
        super().__init__((HOST, 0), _Connection)
        self.target, self.rate, self.delay = target, rate, delay
        self.port: int = self.server_address[1]
        self.failures: list[str] = []
        self.outage: str | None = None
        self.prefix = "/"
        self._lock, self._busy_until = threading.Lock(), 0.0

    def next_failure(self, request: bytes) -> str | None:
        with self._lock:
            if self.outage:
                return self.outage
            chosen = request.startswith(f"GET {self.prefix}".encode())
            return self.failures.pop(0) if self.failures and chosen else None

    def transmit(self, size: int) -> None:
        """Waits until the link has carried that much. Its idle time is lost, as on a wire."""
        with self._lock:
            now = time.monotonic()
            self._busy_until = done = max(self._busy_until, now) + size / self.rate
        time.sleep(done - now)


class _Connection(socketserver.BaseRequestHandler):
    server: Proxy
    _dropping = False

    def handle(self) -> None:
        with socket.create_connection((HOST, self.server.target)) as upstream, suppress(OSError):
            for end in (upstream, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._answer, args=(upstream,), daemon=True).start()
            while data := self.request.recv(1 << 20):
                if _REQUEST.match(data):
                    failure = self.server.next_failure(data)
                    time.sleep(self.server.delay)
                    self._dropping = failure == "drop"
                    if failure == "503":
                        self.request.sendall(_SLOW_DOWN)
                        break
                    if failure == "close":
                        break
                    if failure == "silence":
                        continue
                upstream.sendall(data)
            upstream.shutdown(socket.SHUT_RDWR)

    def _answer(self, upstream: socket.socket) -> None:
        with suppress(OSError):
            while data := upstream.recv(256 << 10):
                self.server.transmit(len(data))
                if self._dropping:
                    self.request.sendall(data[:-1])
                    break
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    proxy = Proxy(int(sys.argv[1]), *map(float, sys.argv[2:]))
    print(proxy.port, flush=True)
    proxy.serve_forever()
