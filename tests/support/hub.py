"""A stand-in for the Hub on loopback, which serves one folder as every repository."""

import contextlib
import hashlib
import http.server
import json
import os
import re
import threading


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path, root = self.path.split("?")[0], self.server.root
        if self.server.is_failing:
            return self.answer(500, b"{}")
        if "/lab/missing" in path:
            return self.answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        if "/absent" in path:
            return self.answer(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
        self.server.paths.add(path)
        if path.startswith("/api/") and "/tree/" not in path:
            return self.answer(200, json.dumps({"id": "lab/model", "sha": self.server.commit}).encode())
        if "/tree/" in path:
            sizes = {str(file.relative_to(root)): file.stat().st_size for file in root.rglob("*") if file.is_file()}
            listing = [{"type": "file", "path": name, "size": size, "oid": "0"} for name, size in sizes.items()]
            return self.answer(200, json.dumps(listing).encode())
        if "/lab/gated" in path:
            return self.answer(403, b"{}", {"X-Error-Code": "GatedRepo"})
        name = path.partition("/resolve/")[2].partition("/")[2]
        if not (root / name).is_file():
            return self.answer(404, b"{}")
        data = (root / name).read_bytes()
        if part := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            self.server.parts.append((name, len(data := data[int(part[1]) : int(part[2]) + 1])))
            return self.answer(206, data)
        self.server.fetched.add(name)
        self.answer(200, data, {"ETag": hashlib.sha1(data).hexdigest(), "X-Repo-Commit": self.server.commit})

    do_HEAD = do_GET

    def answer(self, status, body, headers=()):
        self.send_response(status)
        for header in (dict(headers) | {"Content-Length": str(len(body))}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)


@contextlib.contextmanager
def serving_hub(root):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.fetched, server.paths, server.is_failing = root, set(), set(), False
        server.commit, server.parts = "a" * 40, []
        server.environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(root.parent / "cache"),
            "NO_PROXY": "*",
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
