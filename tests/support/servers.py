"""`wootz serve` in a process of its own, on loopback."""

import http.client
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import openai
from prometheus_client.parser import text_string_to_metric_families

from tests.support.harness import ROOT, user_environment

COMMAND = [sys.executable, "-m", "wootz.serve", "serve"]
CONTEXT = 50_000
"""So long that an answer which fills it does not end while a test waits."""
HELLO = [{"role": "user", "content": "Hello"}]
ENDLESS = {"model": "tiny", "messages": HELLO, "logit_bias": {"1": -100}}
"""The token 1 is the end token."""
PATIENCE = 120
"""After this many seconds a test fails, where it would otherwise hang."""


def wait_until(condition: Callable[[], Any]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


class Server:
    def __init__(self, process: subprocess.Popen[bytes], log: Path, key: str) -> None:
        self.process, self.log = process, log
        wait_until(lambda: "/v1\n" in log.read_text() or process.poll() is not None)
        found = re.search(r"http://127.0.0.1:(\d+)/v1", log.read_text())
        assert found, log.read_text()
        self.url, self.port = found[0], int(found[1])
        self.client = openai.OpenAI(
            base_url=self.url, api_key=key or "unused", max_retries=0, timeout=PATIENCE
        )
        self._headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}

    def send(self, path: str, body: Any = None, **headers: str) -> http.client.HTTPConnection:
        """The response is left unread. With a body it is a POST, and a dict goes as JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        data = json.dumps(body) if isinstance(body, dict) else body
        given = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("GET" if body is None else "POST", path, data, self._headers | given)
        return connection

    def ask(self, path: str, body: Any = None, **headers: str) -> tuple[int, Any]:
        """The status, and the response's JSON."""
        response = self.send(path, body, **headers).getresponse()
        return response.status, json.load(response)

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples that have these labels."""
        text = self.send("/metrics").getresponse().read().decode()
        samples = [x for family in text_string_to_metric_families(text) for x in family.samples]
        return sum(
            x.value for x in samples if x.name == name and labels.items() <= x.labels.items()
        )

    def wait_for_queue(self, length: int) -> None:
        wait_until(lambda: self.metric("wootz_queue_length") == length)


@contextmanager
def serving(
    *arguments: object, log: Path, key: str = "", cwd: Path = ROOT, **variables: str
) -> Iterator[Server]:
    """Whatever a test does, the server must log no exception."""
    command = [*COMMAND, *map(str, arguments), "--port", "0"]
    environment = user_environment(WOOTZ_API_KEY=key, **variables)
    with (
        log.open("wb") as file,
        subprocess.Popen(command, cwd=cwd, env=environment, stdout=file, stderr=file) as process,
    ):
        try:
            yield Server(process, log, key)
        finally:
            process.kill()
    assert "Traceback" not in log.read_text(), log.read_text()
