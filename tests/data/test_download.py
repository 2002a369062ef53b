import errno
import hashlib
import io
import random
import socket
import subprocess
import sys
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from trainables.data.download import Archive, fetch
from trainables.errors import UserError

PHOTO = random.Random(0).randbytes(300_000)
_buffer = io.BytesIO()
with zipfile.ZipFile(_buffer, "w") as _archive:
    _archive.writestr("photos/dog.jpg", PHOTO)
    _archive.writestr("__MACOSX/._dog.jpg", "")
ZIP = _buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers["Range"][6:-1]) if server.ranges else 0
        server.starts.append(start)
        self.send_response(206 if server.ranges else 200)
        self.send_header("Content-Length", str(len(ZIP) - start))
        self.end_headers()
        self.wfile.write(ZIP[start : server.stop_at])
        server.go_on.wait()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPTUNE_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.starts, server.ranges, server.stop_at = [], True, None
        server.go_on = threading.Event()
        server.go_on.set()
        url = f"http://127.0.0.1:{server.server_port}/photos.zip"
        server.archives = [Archive(url, hashlib.md5(ZIP).hexdigest())]
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.go_on.set()
        server.shutdown()


def assert_whole(folder):
    assert [path.name for path in folder.rglob("*")] == ["photos", "dog.jpg"]
    assert (folder / "photos/dog.jpg").read_bytes() == PHOTO
    assert not list(folder.parent.glob("*.part"))


def test_it_downloads_once(server):
    for _ in range(2):
        assert_whole(fetch("dogs", server.archives))
    assert server.starts == [0]


@pytest.mark.parametrize("ranges", [True, False])
def test_it_goes_on_after_a_broken_connection(server, ranges):
    server.ranges, server.stop_at = ranges, 100_000
    with pytest.raises(UserError, match="connection broke"):
        fetch("dogs", server.archives)
    server.stop_at = None
    assert_whole(fetch("dogs", server.archives))
    assert server.starts == [0, 99_999 if ranges else 0]


def test_it_goes_on_after_a_kill(server, tmp_path):
    server.stop_at = 200_000
    server.go_on.clear()
    code = f"from trainables.data.download import *; fetch('dogs', {server.archives})"
    part = tmp_path / "datasets/.dogs.part/photos.zip"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        while process.poll() is None and not (part.exists() and part.stat().st_size > 100_000):
            time.sleep(0.02)
        process.kill()
    server.stop_at = None
    server.go_on.set()
    assert_whole(fetch("dogs", server.archives))
    assert server.starts[1] >= 100_000


def test_a_full_disk_loses_no_download(server, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"No space.*CAPTUNE_CACHE"):
        patch.setattr(zipfile.ZipFile, "extract", full)
        fetch("dogs", server.archives)
    assert_whole(fetch("dogs", server.archives))
    assert server.starts == [0]


def test_a_wrong_checksum_leaves_no_dataset(server, tmp_path):
    with pytest.raises(UserError, match="wrong checksum"):
        fetch("dogs", [server.archives[0]._replace(md5="0" * 32)])
    assert not [path for path in tmp_path.rglob("*") if path.suffix in (".zip", ".jpg")]


def test_offline_it_names_the_other_way(server):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/photos.zip"
        with pytest.raises(UserError, match=r"can't be downloaded.*--data"):
            fetch("dogs", [Archive(url, "0" * 32)])
