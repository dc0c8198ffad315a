"""The real Hub client against a stand-in on loopback."""

import hashlib
import http.server
import json
import os
import threading

import numpy as np
import pytest
import torch
from frozen_vocab import inspect
from support.commands import FV, run
from support.tiny import tensors_of, write_folder


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path, root = self.path.split("?")[0], self.server.root
        if "/lab/missing" in path:
            return self.answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        if "/tree/" in path:
            files = [str(file.relative_to(root)) for file in root.rglob("*") if file.is_file()]
            return self.answer(
                200, json.dumps([{"type": "file", "path": n, "size": 1, "oid": "0"} for n in files]).encode()
            )
        if "/lab/gated" in path:
            return self.answer(403, b"{}", {"X-Error-Code": "GatedRepo"})
        name = path.partition("/resolve/")[2].partition("/")[2]
        if not (root / name).is_file():
            return self.answer(404, b"{}")
        self.server.fetched.add(name)
        data = (root / name).read_bytes()
        self.answer(200, data, {"ETag": hashlib.sha1(data).hexdigest(), "X-Repo-Commit": "a" * 40})

    do_HEAD = do_GET

    def answer(self, status, body, headers=()):
        self.send_response(status)
        for header in (dict(headers) | {"Content-Length": str(len(body))}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)


@pytest.fixture
def hub(tmp_path):
    root, tensors = tmp_path / "repository", tensors_of("C")
    (root / "tables").mkdir(parents=True)
    np.savez(root / "tables" / "codes.npz", np.packbits(tensors.pop("table").numpy() > 0, axis=1))
    (root / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    write_folder(root / "C", "C")
    for step in ("00100", "07820"):
        torch.save({"model": tensors}, root / "C" / f"step_{step}.pt")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.fetched = root, set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def convert(hub, source, **options):
    settings = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    settings |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(hub.root.parent / "cache")}
    return run(*FV, "convert", source, "out.gguf", cwd=hub.root.parent, env=settings | {"NO_PROXY": "*"}, **options)


def test_only_what_is_needed_is_downloaded(hub, tmp_path):
    convert(hub, "hf://lab/release/C/step_07820.pt")
    assert hub.fetched == {"C/step_07820.pt", "C/config.json", "C/tokenizer.json", "tables/codes.npz", "README.md"}
    info = inspect(tmp_path / "out.gguf")
    assert (info.arm, info.license, info.source_url) == ("C", "cc-by-nc-4.0", "https://huggingface.co/lab/release")


@pytest.mark.parametrize(
    ("source", "words"),
    [("hf://lab/gated/C", "is gated"), ("lab/missing", "not found on the Hub"), ("hf://lab/release/D", "has no D")],
)
def test_a_repository_that_cannot_be_had(hub, source, words):
    result = convert(hub, source, check=False)
    assert result.returncode == 1
    assert words in result.stderr
    assert "Traceback" not in result.stderr


def test_an_unreachable_hub(hub):
    hub.shutdown()
    hub.server_close()
    assert "could not be reached" in convert(hub, "lab/release", check=False).stderr
