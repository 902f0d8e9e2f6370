"""Starts `braid serve` on a free port, with a small client, for tests and benchmarks."""

import json
import os
import re
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from launched_job import BIN, WAIT_SECONDS, Record, authorization


class Served:
    def __init__(
        self,
        source: Path,
        log: Path,
        *flags: str,
        environment: Mapping[str, str] = os.environ,
        under: Sequence[Path] = (),
    ) -> None:
        self.log = log
        self.authorization = authorization(environment)
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        command = [*map(str, under), str(BIN / "braid"), "serve", str(source), "--port=0", *flags]
        with log.open("w") as file:
            self.process = subprocess.Popen(command, stdout=file, stderr=file, env=environment)
        deadline = time.monotonic() + WAIT_SECONDS
        while not (found := re.search(r"serving http://.*:(\d+)/v1", log.read_text())):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.close()
                raise RuntimeError(f"braid serve did not start:\n{log.read_text()}")
            time.sleep(0.01)
        self.port = int(found[1])
        self.url = f"http://127.0.0.1:{self.port}"

    def close(self) -> None:
        self.process.kill()
        self.process.wait()

    def ask(self, path: str, body: object = None, **headers: str) -> tuple[int, Record]:
        """The reply's status and JSON. Without a body it is a GET; bytes go as they are."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, self.authorization | headers)
        try:
            with self.opener.open(request, timeout=WAIT_SECONDS) as reply:
                return reply.status, json.load(reply)
        except urllib.error.HTTPError as error:
            with error:
                return error.code, json.load(error)

    def answer(self, path: str, body: object = None) -> Record:
        status, reply = self.ask(path, body)
        if status != 200:
            raise RuntimeError(f"{status}: {reply}")
        return reply

    def complete(self, prompt: object, **fields: object) -> Record:
        return self.answer("/v1/completions", {"prompt": prompt, **fields})

    def stream(self, prompt: object, **fields: object) -> Iterator[Record]:
        """The events of a streamed completion."""
        body = json.dumps({"prompt": prompt, "stream": True, **fields}).encode()
        request = urllib.request.Request(self.url + "/v1/completions", body, self.authorization)
        with self.opener.open(request, timeout=WAIT_SECONDS) as reply:
            for line in reply:
                if line.startswith(b"data: {"):
                    yield json.loads(line.removeprefix(b"data: "))
