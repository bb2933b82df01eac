"""The manual's examples, and the commands of the `wootz` program for language models."""

import json
import subprocess
import sys
import venv

import pytest
import torch
import transformers

import wootz.text
from tests.support.decoders import eager_tokens, save_chat_model
from tests.support.harness import BUILD, blocks, run_program, run_python, user_environment

NAME = "HuggingFaceTB/SmolLM2-360M-Instruct"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder of a hub's name comes first, so a small model stands in for the real one."""
    folder = tmp_path_factory.mktemp("commands")
    save_chat_model(folder / NAME)
    return folder


def follow_the_manual(folder, **variables):
    run_python("-c", "\n".join(blocks("docs/guides/text.md", "python")), cwd=folder, **variables)
    for line in "".join(blocks("docs/guides/text.md", "sh")).splitlines():
        if line.startswith("wootz "):
            result = run_program("sh", "-c", f"{line} </dev/null", cwd=folder, **variables)
            assert result.returncode == 0, f"{line}\n{result.stderr}"


def test_the_manual(home):
    follow_the_manual(home, WOOTZ_TARGET="native", WOOTZ_CACHE_DIR=str(home / "cache"))


def test_compile_and_chat(home):
    command = ["compile", NAME, "-o", "m.wootz", "--target", "native", "--json"]
    result = run_program("wootz", *command, cwd=home, WOOTZ_CACHE_DIR="")
    assert json.loads(result.stdout)["bytes"] == (home / "m.wootz").stat().st_size, result.stderr

    lm, messages, expected = wootz.text.load(home / "m.wootz"), [], ""
    for question in ("Héllo $(id)", "And then?"):
        messages.append({"role": "user", "content": question})
        messages.append({"role": "assistant", "content": lm.generate(messages, max_new_tokens=7)})
        expected += messages[-1]["content"] + "\n"
    chat = subprocess.run(
        ["wootz", "chat", "m.wootz", "--max-new-tokens", "7"],
        input="Héllo $(id)\n\nAnd then?\n".encode(),
        cwd=home,
        env=user_environment(),
        capture_output=True,
    )
    assert chat.stdout.decode() == expected, chat.stderr


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        (["chat", "missing.wootz"], 1, "there is no file or folder 'missing.wootz'"),
        (["chat", "nobody/nothing"], 1, "cannot be downloaded from the hub"),
        (["chat", "m.wootz", "--top-k", "many"], 2, "--top-k"),
        (["compile", NAME, "-o", "nowhere/m.wootz"], 1, "there is no folder 'nowhere'"),
        (["compile", "m.pt2", "-o", "m.wootz", "--revision", "x"], 2, "is for language models"),
    ],
)
def test_bad_commands(home, command, status, words):
    result = run_program("wootz", *command, cwd=home, HF_HUB_OFFLINE="1")
    assert (result.returncode, words in result.stderr) == (status, True), result.stderr
    assert "Traceback" not in result.stderr


def test_without_python_the_program_says_what_to_install(tmp_path):
    result = run_program(BUILD / "wootz", "chat", "m", PATH=str(tmp_path))
    assert (result.returncode, "wootz[text]" in result.stderr) == (1, True)


def test_a_python_without_the_packages_is_named(tmp_path):
    venv.create(tmp_path, symlinks=True)
    python = str(tmp_path / "bin/python")
    result = run_program("wootz", "chat", "m", WOOTZ_PYTHON=python)
    assert result.returncode == 1
    assert result.stderr.startswith(f"wootz: {python} lacks numpy;"), result.stderr


@pytest.mark.slow
def test_the_manual_and_the_example_with_the_real_model(tmp_path):
    follow_the_manual(tmp_path)
    result = run_program(
        sys.executable, "examples/generate_text.py", "What is the capital of Peru?"
    )
    assert "Lima" in result.stdout, result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", ["openai-community/gpt2", NAME])
def test_pretrained_models_give_eagers_greedy_tokens(name):
    eager = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompt = "The finest steel of the ancient world was"
    expected = eager_tokens(eager, tokenizer.encode(prompt), max_new_tokens=48)
    text = wootz.text.load(name).generate(prompt, max_new_tokens=48, do_sample=False)
    assert text == tokenizer.decode(expected, skip_special_tokens=True)
