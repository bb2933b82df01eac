"""A small language model, and a server of it that has no key."""

import pytest

import wootz.text
from tests.support.decoders import chat_model
from tests.support.servers import CONTEXT, serving


@pytest.fixture(scope="session")
def lm():
    model, tokenizer = chat_model(max_position_embeddings=CONTEXT, num_hidden_layers=1)
    return wootz.text.load(model, tokenizer=tokenizer, target="native")


@pytest.fixture(scope="session")
def model_file(lm, tmp_path_factory):
    path = tmp_path_factory.mktemp("served") / "tiny.wootz"
    lm.save(path, "native")
    return path


@pytest.fixture(scope="session")
def server(model_file):
    with serving(model_file, "--max-queue", 70, log=model_file.with_name("log")) as running:
        yield running


@pytest.fixture(scope="session")
def client(server):
    return server.client
