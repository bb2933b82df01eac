"""Several methods in one model, and the state that they share."""

import json
import pickle
import wave
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import static_cache
import torch
import transcribe
import transformers
from numpy.testing import assert_allclose, assert_array_equal

import wootz
from tests.support.harness import Accumulator, export_to, perceptron, run_program

ONE = torch.ones(4)


class Reader(Accumulator):
    def forward(self, x):
        return self.total * x


def compile_both(add, read):
    return wootz.compile({"add": add, "read": read}, {"add": (ONE,), "read": (ONE,)})


@pytest.fixture(scope="module")
def compiled():
    return compile_both(Accumulator(), Reader())


@pytest.fixture(params=["compiled", "saved", "pickled"])
def model(request, compiled, tmp_path):
    if request.param == "saved":
        compiled.save(tmp_path / "m.wootz", "native")
        return wootz.load(tmp_path / "m.wootz")
    return compiled.clone() if request.param == "compiled" else pickle.loads(pickle.dumps(compiled))


def test_a_method_reads_what_another_wrote(model):
    add, read = model.methods.values()
    assert [read(ONE)[0], add(ONE)[0], read(ONE)[0]] == [10, 22, 11]
    assert list(model.state) == list(read.state) == ["total"]
    other = read.clone()
    assert [other(ONE)[0], other.methods["add"](2 * ONE)[0], other(ONE)[0]] == [10, 24, 12]
    assert pickle.loads(pickle.dumps(read))(ONE)[0] == 11
    model.state["total"].inplace_copy_from(wootz.Buffer.from_dlpack(3 * ONE))
    assert read(ONE)[0] == 3
    model.reset()
    assert read(ONE)[0] == 10


def test_calls_of_all_methods_take_turns(model):
    add, read = model.methods.values()

    def work(_):
        add(ONE)
        return len(set(read(ONE).tolist()))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(400))) == {1}
    assert_array_equal(read(ONE), 410 * ONE)


def test_a_method_must_be_chosen_unless_one_is_forward(compiled):
    assert repr(compiled) == "<wootz.Model [add, read]>"
    assert "method read\n" in compiled.explain()
    with pytest.raises(TypeError, match="several methods, so choose one of add, read"):
        compiled(ONE)
    programs = {"add": Accumulator(), "forward": Reader()}
    programs = {name: torch.export.export(module, (ONE,)) for name, module in programs.items()}
    assert wootz.compile(programs)(ONE)[0] == 10
    assert list(wootz.compile(programs["add"]).methods) == ["forward"]


def test_weights_of_one_name_are_shared_only_if_equal():
    first, second, x = perceptron(), perceptron(), torch.randn(2, 8)
    second[2].weight.neg_()
    methods = wootz.compile({"a": first, "b": second}, {"a": (x,), "b": (x,)}).methods
    assert_allclose(methods["a"](x), first(x), atol=1e-6)
    assert_allclose(methods["b"](x), second(x), atol=1e-6)


def test_state_that_cannot_be_shared_is_refused():
    add, read = Accumulator(), Reader()
    read.total += 1
    with pytest.raises(ValueError, match="share the buffer 'total' by its name, but 'read'"):
        compile_both(add, read)
    read.total = add.total
    with pytest.raises(ValueError, match=r"'total' is called '0\.total' in the method 'read'"):
        compile_both(add, torch.nn.Sequential(read))


@pytest.mark.parametrize(
    ("methods", "args", "error", "message"),
    [
        ({}, None, ValueError, "at least one method"),
        ({"a b": Reader()}, None, ValueError, "must be an identifier"),
        ({"a": Reader()}, (ONE,), TypeError, "args is a mapping from their names: a"),
        ({"a": Reader()}, {"b": (ONE,)}, TypeError, "args is a mapping"),
        ({"a": 3}, None, TypeError, "got int"),
    ],
)
def test_bad_methods_are_refused(methods, args, error, message):
    with pytest.raises(error, match=message):
        wootz.compile(methods, args)


def test_command_line_compiles_and_chooses_methods(tmp_path):
    export_to(tmp_path / "add.pt2", Accumulator(), ONE)
    export_to(tmp_path / "read.pt2", Reader(), ONE)
    np.save(tmp_path / "x.npy", ONE.numpy())

    def cli(line, status=0):
        result = run_program("wootz", *line.split(), cwd=tmp_path)
        assert result.returncode == status, result.stderr
        return result.stderr if status else result.stdout

    report = json.loads(cli("compile add=add.pt2 read=read.pt2 -o m.wootz --target x86-64 --json"))
    size = (tmp_path / "m.wootz").stat().st_size
    assert (report["bytes"], report["methods"]) == (size, ["add", "read"])
    assert "[22, 22, 22, 22]" in cli("run m.wootz --method add -i x.npy")
    assert json.loads(cli("bench m.wootz --method read --seconds 0 --json"))["target"] == "x86-64"
    report = json.loads(cli("inspect m.wootz --method read --json"))
    assert (report["method"], report["state"][0]["name"]) == ("read", "total")
    assert report["targets"] == [{"target": "x86-64", "missing": []}]
    assert "choose one of add, read with --method" in cli("run m.wootz -i x.npy", 1)
    assert "no method 'sub'; it has add, read" in cli("inspect m.wootz --method sub", 1)
    assert "two methods are called 'forward'" in cli("compile add.pt2 read.pt2 -o n.wootz", 1)
    assert "compiled already" in cli("compile m.wootz -o n.wootz", 1)
    assert "would replace the input" in cli("compile add.pt2 -o add.pt2", 1)
    assert "unknown target 'z80'" in cli("compile add.pt2 -o n.wootz --target z80", 2)
    assert not (tmp_path / "n.wootz").exists()


def test_an_update_costs_its_slice():
    class Write(static_cache.AttentionCache):
        def forward(self, positions, rows):
            self.write(positions, rows, -rows)

    module, rows = Write(heads=2, length=4096, width=64), torch.randn(1, 1, 64)
    model = wootz.compile(module, (torch.tensor([0]), rows))
    with wootz.profiler.profile() as trace:
        model(torch.tensor([7]), rows)
    assert (
        0
        < sum(record.bytes for record in trace.records if record.kind != "allocation")
        < module.keys.nbytes / 100
    )
    module(torch.tensor([7]), rows)
    assert_array_equal(model.state["values"].to_numpy(), module.values)


def test_example_transcribes_as_pytorch_does(tmp_path):
    torch.manual_seed(0)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.WhisperConfig(
        vocab_size=99,
        num_mel_bins=8,
        d_model=32,
        max_source_positions=10,
        max_target_positions=16,
        init_std=0.5,
        pad_token_id=0,
        **{f"{part}_{key}": n for part in ("encoder", "decoder") for key, n in sizes.items()},
    )
    whisper = transformers.WhisperForConditionalGeneration(config).eval().requires_grad_(False)
    recordings = torch.randn(2, 1, 8, 20)
    transcribe.save(whisper, recordings[0], 16, tmp_path / "whisper.wootz", "native")
    model = wootz.load(tmp_path / "whisper.wootz")
    heard = [transcribe.transcribe(model, x, [1, 2], 16, None) for x in recordings]
    assert heard == [
        transcribe.transcribe_in_pytorch(whisper, x, [1, 2], 16, None) for x in recordings
    ]
    assert heard[0] != heard[1]


def test_example_reads_speech_or_says_why_not(tmp_path):
    path = tmp_path / "speech.wav"
    with wave.open(str(path), "wb") as file:
        file.setparams((2, 2, 8000, 0, "NONE", ""))
        file.writeframes(np.array([0, 0, 8192, 24576, 1, 1], "<i2").tobytes())
    whole = path.read_bytes()
    path.write_bytes(whole[:-1])  # the last frame is cut
    assert_array_equal(transcribe.read_speech(str(path)), [0, 0.25, 0.5, 0.5])
    for contents, cause in [(b"", "ends early"), (b"some text", "RIFF"), (whole[:-12], "samples")]:
        path.write_bytes(contents)
        with pytest.raises(SystemExit, match=rf"speech\.wav.*{cause}"):
            transcribe.read_speech(str(path))
    with pytest.raises(SystemExit, match="No such file"):
        transcribe.read_speech(str(tmp_path / "missing.wav"))
