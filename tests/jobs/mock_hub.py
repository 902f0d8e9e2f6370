"""The routes of the Hugging Face Hub that a download takes, served from folders."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlparse


class MockHub(ThreadingHTTPServer):
    """Has one model, `name`. If it has a `token`, it tells nobody without that."""

    def __init__(self, name):
        super().__init__(("127.0.0.1", 0), Handler)
        self.name, self.token = name, None
        self.commits, self.revisions, self.asked = {}, {}, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def push(self, folder, revision="main"):
        commit = hashlib.sha1(str(folder).encode()).hexdigest()
        self.commits[commit] = {file.name: file.read_bytes() for file in folder.iterdir()}
        self.revisions |= {revision: commit, commit: commit}
        return commit

    def close(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        hub = self.server
        path = urlparse(self.path).path
        hub.asked.append(f"{self.command} {path}")
        _, found, rest = path.partition(f"/{hub.name}")
        if not found or (hub.token and self.headers["Authorization"] != f"Bearer {hub.token}"):
            return self.answer(401, X_Error_Code="RepoNotFound")
        route, revision, *name = rest.strip("/").split("/") if rest else ("revision", "main")
        if (commit := hub.revisions.get(revision)) is None:
            return self.answer(404, X_Error_Code="RevisionNotFound")
        files = hub.commits[commit]
        digests = {file: hashlib.sha1(content).hexdigest() for file, content in files.items()}
        if route == "resolve":
            return self.answer(200, files[name[0]], ETag=digests[name[0]], X_Repo_Commit=commit)
        tree = [
            {"type": "file", "path": f, "size": len(files[f]), "oid": digests[f]} for f in files
        ]
        about = {"id": hub.name, "sha": commit, "siblings": [{"rfilename": f} for f in files]}
        return self.answer(200, json.dumps(tree if route == "tree" else about).encode())

    do_HEAD = do_GET
