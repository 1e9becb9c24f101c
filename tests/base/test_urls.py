"""Remote paths on small servers of the tests' own: secrets, retries and listings."""

import base64
import functools
import http.server
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from inputs import grey
from support import labels, run

import liquid_tf
from liquid_tf.base import remote, retries
from liquid_tf.base.paths import locate

SECRET = "MadeUp0Secret"


class Guarded(MemoryFileSystem):
    """Serves memory:// to URLs that have the secret, and quotes the URL in its errors."""

    protocol = "guarded"

    @classmethod
    def _strip_protocol(cls, path):
        if "://" in path and SECRET not in path:
            raise PermissionError(f"No login in {path}")
        if "locked" in path:
            raise PermissionError(f"{path} is refused for the password {SECRET}")
        path = path.removeprefix("guarded://").rpartition("@")[2].partition("?")[0]
        return super()._strip_protocol(path)


fsspec.register_implementation("guarded", Guarded)
SPELLINGS = [f"guarded://me:{SECRET}@{{}}", f"guarded://{{}}?sv=1&sig={SECRET}"]


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("ftp://me:secret@host/a.png", "ftp://me:***@host/a.png"),
        ("ftp://me@mail.org:se@cret@host:21/a@2x.png", "ftp://me@mail.org:***@host:21/a@2x.png"),
        ("s3://key:se/cr+et@bucket/a.png", "s3://key:***@bucket/a.png"),
        ("https://token@host/a.png", "https://***@host/a.png"),
        ("https://host:80/a.png?X-Amz-Signature=a/b@c/", "https://***@host:80/a.png"),
        ("https://host/a.png?token", "https://***@host/a.png"),
        ("abfs://box@account/a.png?sig=1", "abfs://box:***@account/a.png"),
        ("abfs://box@account/a.png", "abfs://box@account/a.png"),
        ("hdfs://host:8020/a@2x.png", "hdfs://host:8020/a@2x.png"),
        ("s3://bucket/a:b@c/train-?.tar", "s3://bucket/a:b@c/train-?.tar"),
    ],
)
def test_a_url_is_shown_without_its_secrets_and_opened_with_them(url, shown):
    path = locate(url)
    assert (str(path), repr(path)) == (shown, f"RemotePath({shown!r})")
    assert path.name == shown.rpartition("/")[2]
    assert path.url == locate(path).url == locate(shown).url == (path.parent / path.name).url == url


def test_a_redacted_url_from_another_process_is_explained():
    with pytest.raises(OSError, match="lacks its password or query"):
        locate("guarded://stranger:***@host/a").read_bytes()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_no_secret_is_stored_or_printed(tmp_path, capsys, spelling):
    files = {"cat/a.png": grey(1), "dog/b.png": grey(2), "dog/bad.png": b"x", "notes.doc": b"x"}
    store = tmp_path.name
    Guarded().pipe({f"/{store}/in/{name}": data for name, data in files.items()})
    output, image = spelling.format(f"{store}/out"), spelling.format(f"{store}/in/cat/a.png")
    liquid_tf.convert(spelling.format(f"{store}/in"), output, mix="raw", on_error="skip")
    assert labels(liquid_tf.dataset(output, shuffle=False)) == [[0, 1]]
    liquid_tf.convert([image], tmp_path / "listed", mix="raw")
    with liquid_tf.Writer(tmp_path / "written") as writer:
        writer.write(image)
    stored = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    stored += Guarded().cat(Guarded().find(f"/{store}/out")).values()
    assert any(b"dog/bad.png" in data for data in stored)
    assert not any(SECRET.encode() in data for data in stored)
    assert SECRET not in str(capsys.readouterr())


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(("name", "cause"), [("locked", "is refused"), ("gone", "does not exist")])
def test_no_secret_is_in_an_error_or_its_causes(spelling, name, cause):
    with pytest.raises(OSError, match=f"host/{name} .*{cause}") as caught:
        locate(spelling.format(f"host/{name}")).read_bytes()
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        self.send_response(self.server.status())
        self.send_header("Content-Length", "5")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(b"bytes")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def web(monkeypatch):
    """An HTTP server that answers with `status()`, and a path on it."""
    monkeypatch.setattr(remote, "_file_system", functools.cache(remote._through_fsspec))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests = []
        server.path = locate(f"http://me:{SECRET}@127.0.0.1:{server.server_port}/a?sig={SECRET}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def pauses(monkeypatch):
    """Records each pause between attempts, and skips it."""
    pauses = []
    monkeypatch.setattr(retries.interrupts, "sleep", lambda seconds, since: pauses.append(seconds))
    monkeypatch.setattr(retries.interrupts, "came_within", lambda seconds: False)
    return pauses


def test_a_request_outlasts_two_minutes_and_backs_off(web, pauses, caplog):
    web.status = lambda: 503 if sum(pauses) < 125 else 200
    assert web.path.is_file() and web.path.read_bytes() == b"bytes"
    assert pauses[0] < 1 and len(pauses) < 40
    login = base64.b64encode(f"me:{SECRET}".encode()).decode()
    assert set(web.requests) == {(f"/a?sig={SECRET}", f"Basic {login}")}
    (line,) = caplog.messages
    assert "/a cannot be reached: Service Unavailable" in line and SECRET not in line


def test_a_server_that_stays_down_is_given_up_once(web, pauses):
    web.status = lambda: 503
    for _ in range(2):  # The second stands for a job that cleans up.
        with pytest.raises(OSError, match="cannot be reached"):
            web.path.exists()
        assert 120 < sum(pauses) < 180


@pytest.mark.parametrize(
    ("status", "cause"), [(401, "Unauthorized"), (403, "Forbidden"), (404, "does not exist")]
)
def test_a_refused_login_or_a_missing_file_fails_at_once(web, pauses, status, cause):
    web.status = lambda: status
    for request in (web.path.read_bytes, web.path.stat):
        with pytest.raises(OSError, match=cause):
            request()
    assert pauses == []


def test_many_requests_share_one_line_in_the_log(web, caplog, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 0.01)
    web.status = lambda: 503 if len(web.requests) < 20 else 200
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: web.path.read_bytes(), range(4))) == {b"bytes"}
    assert len(caplog.messages) == 1


@pytest.mark.parametrize("error", [TimeoutError, PermissionError, FileNotFoundError])
def test_a_folder_that_cannot_be_listed_is_an_error(tmp_path, monkeypatch, pauses, error):
    root = locate(f"memory://{tmp_path.name}")
    for name in ("train/cat/a.png", "train/dog/b.png"):
        (root / name).write_bytes(grey(1))
    assert list(root.files()) == ["train/cat/a.png", "train/dog/b.png"]
    ls = MemoryFileSystem.ls

    def failing(files, path, **keywords):
        if path.endswith("dog"):
            raise error
        return ls(files, path, **keywords)

    monkeypatch.setattr(MemoryFileSystem, "ls", failing)
    with pytest.raises(OSError, match="train/dog"):
        liquid_tf.convert(str(root), tmp_path, verbose=False)


def test_fsspec_needs_no_tensorflow_and_ctrl_c_ends_its_retries():
    script = """
import os, signal, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
import fsspec, pytest
from liquid_tf.base.paths import locate

signal.signal(signal.SIGINT, signal.default_int_handler)
path = locate("memory://folder/a")
path.write_bytes(b"bytes")
assert path.read_range(1, 2) == b"yt" and "tensorflow" not in sys.modules
sys.modules["tensorflow"] = None
with pytest.raises(ValueError, match="Neither TensorFlow nor fsspec"):
    locate("ram://a").exists()

def down(*_):
    raise ConnectionRefusedError

fsspec.get_filesystem_class("memory").cat_file = down
threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
with pytest.raises(KeyboardInterrupt), ThreadPoolExecutor() as pool:
    pool.submit(path.read_bytes)
    path.read_bytes()
with pytest.raises(OSError, match="cannot be reached"):  # A job's clean-up does not wait either.
    path.read_bytes()
"""
    start = time.monotonic()
    run("-c", script)
    assert time.monotonic() - start < 60  # The retries would take 150 seconds.
