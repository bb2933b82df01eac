"""Who is let in, and what the command refuses to start with."""

import re
import sys
from pathlib import Path

import openai
import pytest

from tests.support.harness import ROOT, run_program
from tests.support.servers import COMMAND, serving

KEY = "open-sesame"
BODY = {"model": "tiny", "prompt": "a private thought", "max_tokens": 1}


@pytest.fixture(scope="module")
def locked(model_file, tmp_path_factory):
    models = [model_file, f"my/copy={model_file}"]
    with serving(*models, key=KEY, log=tmp_path_factory.mktemp("locked") / "log") as running:
        yield running


@pytest.mark.parametrize("credentials", ["", KEY, "Bearer", f"Bearer {KEY}x", "Bearer é"])
def test_every_route_but_health_needs_the_key(locked, credentials):
    for path, body in [("/v1/completions", BODY), ("/v1/models", None), ("/metrics", None)]:
        status, reply = locked.ask(path, body, Authorization=credentials)
        assert (status, reply["error"]["code"]) == (401, "invalid_api_key")
    assert locked.ask("/health", Authorization=credentials)[0] == 200


def test_the_key_lets_a_client_in_under_any_name(locked):
    assert [x.id for x in locked.client.models.list()] == ["tiny", "my/copy"]
    assert locked.client.models.retrieve("my/copy").id == "my/copy"
    assert locked.ask("/v1/completions", BODY | {"model": "my/copy"}, Host="llm.test")[0] == 200
    with pytest.raises(openai.AuthenticationError):
        locked.client.with_options(api_key="guess").models.list()


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "[::1]:8000", "Origin": "http://localhost:3000"}, 200),
        ({"Host": "page.test:8000"}, 403),
        ({"Host": "127.0.0.1.page.test"}, 403),
        ({"Host": "["}, 403),
        ({"Origin": "https://page.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Content_Type": "text/plain"}, 415),
        ({"Content_Type": "text/plain; application/json"}, 415),
    ],
    ids=str,
)
def test_without_a_key_web_pages_are_kept_out(server, headers, expected):
    status, reply = server.ask("/v1/completions", BODY, **headers)
    assert (status, "error" in reply) == (expected, expected != 200)


def test_neither_prompts_nor_the_key_are_logged(locked):
    assert locked.ask("/v1/completions", BODY)[0] == 200
    assert locked.ask("/v1/completions", BODY | {"top_p": 5})[0] == 400
    assert locked.log.read_text() == f"wootz: serving tiny, my/copy at {locked.url}\n"


def test_a_file_is_served_without_torch(locked):
    body = {"model": "tiny", "messages": [{"role": "user", "content": "a"}], "max_tokens": 2}
    body["response_format"] = {"type": "json_object"}
    assert locked.ask("/v1/chat/completions", body)[0] == 200
    libraries = Path(f"/proc/{locked.process.pid}/maps").read_text()
    assert "tokenizers" in libraries and "libtorch" not in libraries


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["tiny.wootz", "--host", "0.0.0.0"], 1, "set WOOTZ_API_KEY"),
        (["tiny.wootz", "--port", "{taken}"], 1, "Address already in use"),
        (["tiny.wootz", "--port", "70000"], 2, "--port"),
        (["tiny.wootz", "./tiny.wootz"], 1, "two models have the id 'tiny'"),
        (["missing.wootz"], 1, "there is no file or folder 'missing.wootz'"),
        (["tiny.wootz", "--cache-dtype", "int8"], 1, "cache_dtype does not apply"),
    ],
)
def test_bad_commands(server, model_file, arguments, status, words):
    arguments = [x.format(taken=server.port) for x in ["--port", "0", *arguments]]
    result = run_program(*COMMAND, *arguments, cwd=model_file.parent, WOOTZ_API_KEY="")
    assert (result.returncode, words in result.stderr) == (status, True), result.stderr
    assert "Traceback" not in result.stderr


def test_a_missing_package_says_what_to_install():
    hidden = "import runpy, sys; sys.modules['uvicorn'] = None"
    script = f"{hidden}; runpy.run_module('wootz.serve', run_name='__main__')"
    result = run_program(sys.executable, "-c", script, "serve", "tiny.wootz")
    assert result.stderr == (
        "wootz: the server needs the package uvicorn: pip install 'wootz[serve]'\n"
    )


def test_every_flag_is_documented():
    flags = set(re.findall(r"--[a-z-]+", run_program(*COMMAND, "--help").stdout))
    assert "--host" in flags
    assert flags <= set(re.findall(r"--[a-z-]+", (ROOT / "docs/reference/cli.md").read_text()))
