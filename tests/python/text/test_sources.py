"""Language models from folders and files, their cache, and those that are refused."""

import json
import os
import shutil

import pytest
import torch
import transformers
from huggingface_hub.utils import filter_repo_objects

import wootz.text
from tests.support.decoders import decoder, eager_logits, error_of, save_chat_model, some_tokens
from tests.support.harness import ROOT, perceptron, run_python
from wootz.text._sources import CacheEntry, download

HELLO = [{"role": "user", "content": "Hello"}]
ANSWER_WITHOUT_TORCH = f"""
import sys, wootz.text
print(ascii(wootz.text.load(sys.argv[1]).generate({HELLO}, max_new_tokens=9)))
assert not {{"torch", "transformers"}} & set(sys.modules)
"""


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    return save_chat_model(tmp_path_factory.mktemp("chat"))


@pytest.fixture
def folder(pristine, tmp_path):
    return shutil.copytree(pristine, tmp_path / "a módel")


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_stored_language_model_still_gives_eagers_answers():
    """tests/data/make_format_1_additions.py made the file, which must never be made again."""
    lm = wootz.text.load(ROOT / "tests/data/format_1_text.wootz")
    assert lm.generate(HELLO) == "??*??*".replace("?", "\N{REPLACEMENT CHARACTER}")
    logits = torch.from_dlpack(lm.sequence().extend(list(range(40))))
    assert logits.topk(5).indices.tolist() == [174, 99, 175, 111, 67]


def test_a_bfloat16_checkpoint_computes_in_float32_and_saves_whole(folder, tmp_path):
    lm = wootz.text.load(folder, target="native")
    eager = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = some_tokens(50)
    expected = eager_logits(eager.requires_grad_(False), tokens)[-1]
    assert error_of(lm.sequence().extend(tokens), expected) < 2e-5

    lm.save(tmp_path / "chat.wootz", "native")
    shutil.rmtree(folder)
    answer = run_python("-c", ANSWER_WITHOUT_TORCH, tmp_path / "chat.wootz")
    assert answer.strip() == ascii(lm.generate(HELLO, max_new_tokens=9))


def test_a_model_in_memory_is_left_as_it_was():
    model = decoder("llama", attention_dropout=0.5).to(torch.bfloat16).train()
    lm = wootz.text.load(model)
    assert (model.training, model.dtype) == (True, torch.bfloat16)
    assert model.config._attn_implementation == "eager"
    expected = eager_logits(model.float().eval(), [5, 6, 7])[-1]
    model.lm_head.weight.zero_()
    assert error_of(lm.sequence().extend([5, 6, 7]), expected) < 2e-5


def test_the_cache_follows_files_and_options(folder, tmp_path, monkeypatch):
    from wootz.text import _compile

    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path / "cache"))
    compilations, compile_folder = [], _compile.compile_folder
    monkeypatch.setattr(
        _compile, "compile_folder", lambda *x: compilations.append(x) or compile_folder(*x)
    )

    def load(**options):
        compilations.clear()
        logits = wootz.text.load(folder, target="native", **options).sequence().extend([5, 6])
        return logits.tolist(), len(compilations)

    logits, _ = load()
    assert load(threads=1) == (logits, 0)
    (entry,) = (tmp_path / "cache/models").iterdir()
    entry.write_bytes(entry.read_bytes()[:-999])
    assert load() == (logits, 1)
    if os.geteuid() == 0:  # it holds native code
        os.chown(entry, 12345, -1)
        assert load() == (logits, 1)

    save_chat_model(folder, initializer_range=0.2)
    assert load()[0] != logits
    assert not entry.exists()
    assert load(cache_dtype="float16")[1] == 1


def test_named_chat_templates_are_downloaded_and_watched(tmp_path, monkeypatch):
    wanted = ["config.json", "chat_template.jinja", "additional_chat_templates/tool_use.jinja"]
    others = ["onnx/config.json", "consolidated.safetensors", "pytorch_model.bin"]

    def snapshot_download(name, revision, tqdm_class, **patterns):
        assert list(filter_repo_objects(wanted + others, **patterns)) == wanted
        return tmp_path

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    assert download("smith/model", None, with_code=False, with_pickles=False) == tmp_path

    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path / "cache"))
    before = CacheEntry("model", tmp_path, {}).path
    (tmp_path / wanted[-1]).parent.mkdir()
    (tmp_path / wanted[-1]).touch()
    assert CacheEntry("model", tmp_path, {}).path != before


def test_pickled_weights_are_read_only_on_request(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    expected = eager_logits(model.requires_grad_(False), [5, 6])[-1]
    del model
    (folder / "model.safetensors").unlink()
    with pytest.raises(ValueError, match="allow_pickle=True"):
        wootz.text.load(folder)
    lm = wootz.text.load(folder, allow_pickle=True, target="native")
    assert error_of(lm.sequence().extend([5, 6]), expected) < 2e-5


def test_a_models_own_code_does_not_run_unasked(folder, tmp_path):
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    edit_config(folder, model_type="own", auto_map=classes)
    with pytest.raises(ValueError, match="trust_remote_code"):
        wootz.text.load(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda x: (x / "config.json").unlink(), "has no config.json"),
        (lambda x: (x / "config.json").write_text("{"), "transformers cannot read"),
        (lambda x: os.truncate(x / "model.safetensors", 5000), "transformers cannot read"),
        (lambda x: edit_config(x, num_hidden_layers=3), "lacks 9 weights"),
        (lambda x: transformers.T5Config().save_pretrained(x), "is an encoder-decoder"),
        (lambda x: transformers.ViTConfig().save_pretrained(x), "is no decoder of text"),
    ],
)
def test_bad_folders_are_refused(folder, damage, words):
    damage(folder)
    with pytest.raises(wootz.Error, match=words):
        wootz.text.load(folder)


def test_other_sources_are_refused(folder, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for source, keywords, words in [
        ("nobody/nothing", {}, "cannot be downloaded from the hub"),
        ("missing.wootz", {}, "there is no file or folder"),
        ("no/such/folder", {}, "no file, no folder and no hub name"),
        (folder / "config.json", {}, "is no .wootz file"),
        (ROOT / "tests/data/format_1.wootz", {}, "no decoder of text"),
        (perceptron(), {}, "got Sequential"),
        (decoder("llama").model, {}, "no decoder with a head"),
        (decoder("bert"), {}, "no decoder"),
        (decoder("bloom"), {}, "AttentionInterface"),
        (folder, {"wieght_dtype": "int4"}, "wieght_dtype"),
        (folder, {"cache_dtype": "int32"}, "float32, float16 or int8"),
        (folder, {"revision": "main"}, "does not apply to a folder"),
    ]:
        with pytest.raises(wootz.Error, match=words):
            wootz.text.load(source, **keywords)


@pytest.mark.parametrize("options", [{}, {"weight_dtype": "int4"}])
def test_a_model_that_mixes_tokens_in_a_way_of_its_own_is_refused(options):
    model = decoder("llama")
    model.model.layers[0].mlp.register_forward_hook(lambda _, x, y: y + 0.01 * y.cumsum(1))
    with pytest.raises(NotImplementedError, match="past where Wootz cannot see it"):
        wootz.text.load(model, **options)


GROWTH_AND_SIZE = """
import os, re, sys, wootz.text
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
small, large, saved = sys.argv[1:]
wootz.text.load(small, weight_dtype="int4")  # imports all that compiling needs
before = peak()
wootz.text.load(large, weight_dtype="int4").save(saved, "native")
print(peak() - before, os.path.getsize(saved))
"""


@pytest.mark.slow
def test_compiling_needs_little_more_memory_than_its_result(pristine, tmp_path):
    model = decoder("llama", vocab_size=100_000, hidden_size=2048, tie_word_embeddings=True)
    model.to(torch.bfloat16).save_pretrained(tmp_path)
    arguments = pristine, tmp_path, tmp_path / "m.wootz"
    growth, size = map(
        int, run_python("-c", GROWTH_AND_SIZE, *arguments, WOOTZ_CACHE_DIR="").split()
    )
    assert growth < size + 200e6
