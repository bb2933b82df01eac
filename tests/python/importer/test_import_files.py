"""Files that are foreign, old, damaged or beyond the limits get an error, and never a crash."""

import copy
import io
import json
import pickle
import zipfile
from random import Random

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import wootz
from tests.data.make_pytorch_files import Sampler, example
from tests.support.eager_oracle import archive_of, assert_same_call, check, random
from tests.support.harness import ROOT

PROGRAM = "archive/models/model.json"
WEIGHTS = "archive/data/weights/model_weights_config.json"


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.linear = nn.Linear(4, 6)
        self.conv = nn.Conv1d(2, 2, 2)

    def forward(self, x):
        y = self.conv(self.linear(x).view(x.shape[0], 2, 3))
        y[:, 0].relu_()
        return {"y": torch.cat(y.split(1, 2), 1).softmax(1), "best": y.max(1)[1]}


@pytest.fixture(scope="module")
def archive():
    return archive_of(Small(), random(3, 4), dynamic_shapes=({0: Dim.DYNAMIC},))


def entries_of(archive):
    with zipfile.ZipFile(io.BytesIO(archive)) as file:
        return {name: file.read(name) for name in file.namelist()}


def zipped(entries, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as output:
        for name, data in entries.items():
            output.writestr(name, data)
    return file.getvalue()


def edited(archive, entry, edit):
    entries = entries_of(archive)
    document = json.loads(entries[entry])
    edit(document)
    return zipped(entries | {entry: json.dumps(document)})


def saved(save, thing, **options):
    file = io.BytesIO()
    save(thing, file, **options)
    return file.getvalue()


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_repacked_archive_loads(archive, compression):
    assert_same_call(wootz.load(zipped(entries_of(archive), compression)), Small(), random(5, 4))


@pytest.mark.parametrize("root", ["archive/", "Downloads/my model/", ""])
def test_archive_zipped_again_on_a_mac_loads(archive, root):
    clutter = {"__MACOSX/": "", "__MACOSX/archive/._archive_format": "\0", ".DS_Store": "\0"}
    clutter |= {"README.txt": "hello", f"{root}models/": ""}
    moved = {root + name.partition("/")[2]: data for name, data in entries_of(archive).items()}
    assert_same_call(wootz.load(zipped(clutter | moved)), Small(), random(5, 4))


def test_archive_saved_without_checksums_loads(archive):
    file = io.BytesIO()
    writer = torch._C.PyTorchFileWriter(file, False)
    for name, data in entries_of(archive).items():
        if "/.data/" not in name and not name.endswith("byteorder"):  # which it adds
            writer.write_record(name.partition("/")[2], data, len(data))
    writer.write_end_of_file()
    assert {entry.CRC for entry in zipfile.ZipFile(file).infolist()} == {0}
    assert_same_call(wootz.load(file.getvalue()), Small(), random(5, 4))


@pytest.mark.parametrize(
    ("make", "diagnosis"),
    [
        (lambda: b"", "is empty"),
        (lambda: b"hello, world", "not a zip archive"),
        (lambda: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda: (2).to_bytes(8, "little") + b'{"a": 1}', "safetensors"),
        (lambda: pickle.dumps({}), "pickle"),
        (lambda: saved(lambda x, file: np.save(file, x), np.ones(2)), "NumPy array"),
        (lambda: saved(torch.save, Small().state_dict()), "torch.save checkpoint.*torch.export"),
        (lambda: zipped({"m/data.pkl": "", "m/constants.pkl": ""}), "TorchScript.*torch.export"),
        (lambda: zipped({"notes.txt": "hello"}), "not a .pt2 file"),
        (lambda: zipped({"model.PT2": "PK"}), "holds 'model.PT2'. Unzip it"),
        (
            lambda: zipped({f"{a}/archive_{b}": "" for a in "xy" for b in ("format", "version")}),
            "several exports .x/, y/.",
        ),
        (lambda: zipped({"serialized_exported_program.json": "{}"}), "2.7 or older.*2.9"),
        (
            lambda: zipped({"a/archive_format": "pt2", "a/archive_version": "0"}),
            "without an exported program",
        ),
    ],
)
def test_foreign_file_is_named(make, diagnosis):
    with pytest.raises(ValueError, match=diagnosis):
        wootz.load(make())


@pytest.mark.parametrize("version", ["2_9", "2_16"])
def test_files_of_the_oldest_and_the_newest_pytorch(version):
    model, module = wootz.load(ROOT / f"tests/data/pytorch_{version}.pt2"), Sampler()
    for count in (3, 8):
        args, kwargs = example(count)
        assert_same_call(model, module, *args, **kwargs)


@pytest.mark.parametrize(
    ("release", "of_minus_zero"),
    [("2.9.1", 0), ("2.15.0+cpu", 0), ("2.16.0a0", torch.pi), ("3.0", torch.pi), ("ours", 0)],
)
def test_angle_follows_the_release_that_exported_it(release, of_minus_zero):
    x = torch.tensor([-0.0, 0.0, -2.0, 2.0, -torch.nan])
    archive = archive_of(lambda x: x.angle(), x)
    model = wootz.load(edited(archive, PROGRAM, lambda root: root.update(torch_version=release)))
    expected = torch.tensor([of_minus_zero, 0, torch.pi, 0, torch.nan])
    torch.testing.assert_close(model(x), expected, equal_nan=True)


def test_a_parameter_that_pytorch_2_14_renamed():
    def gradient(weights, x):
        return torch.ops.aten._pdist_backward(weights, x, 2.0, torch.pdist(x))

    def rename(root):
        root["graph_module"]["graph"]["nodes"][-1]["inputs"][0]["name"] = "grad_output"

    args = random(3), random(3, 4)
    assert_same_call(
        wootz.load(edited(archive_of(gradient, *args), PROGRAM, rename)), gradient, *args
    )


def test_pickled_weights_of_pytorch_2_8_are_refused(archive):
    with pytest.raises(ValueError, match=r"PyTorch 2\.8.* 2\.9 to"):
        wootz.load(zipped(entries_of(archive) | {"archive/data/weights/model.pt": b""}))


def test_newer_major_versions_are_refused(archive):
    def renumber(root):
        root.update(schema_version={"major": 9, "minor": 1}, torch_version="3.0.0")

    with pytest.raises(NotImplementedError, match=r"PyTorch 3\.0\.0 .* schema 9\.1.* 2\.9 to"):
        wootz.load(edited(archive, PROGRAM, renumber))
    with pytest.raises(NotImplementedError, match=r"archive of version 0.* 2\.9 to"):
        wootz.load(zipped(entries_of(archive) | {"archive/archive_version": "1"}))


def test_a_newer_minor_version_is_tried_and_never_called_damaged(archive):
    newer = edited(archive, PROGRAM, lambda root: root["schema_version"].update(minor=99))
    assert_same_call(wootz.load(newer), Small(), random(5, 4))

    def new_kind_of_input(root):
        root["graph_module"]["signature"]["input_specs"][0] = {"novelty": {}}

    def new_protocol(root):
        call = root["graph_module"]["module_call_graph"][0]["signature"]
        call["out_spec"] = call["out_spec"].replace("1", "2", 1)

    for change in (new_kind_of_input, new_protocol):
        with pytest.raises(NotImplementedError, match=r"schema 8\.99, and is not understood"):
            wootz.load(edited(newer, PROGRAM, change))
        with pytest.raises(ValueError, match="damaged"):
            wootz.load(edited(archive, PROGRAM, change))


def test_truncated_file(archive):
    for length in range(4, len(archive), len(archive) // 50):
        with pytest.raises(ValueError, match=r"truncated|\.pt2 file|checkpoint"):
            wootz.load(archive[:length])


def test_missing_and_short_weights(archive):
    entries = entries_of(archive)
    weight = "archive/data/weights/weight_0"
    with pytest.raises(ValueError, match=r"'linear\.weight' is larger than its data"):
        wootz.load(zipped(entries | {weight: entries[weight][:-1]}))
    del entries[weight]
    with pytest.raises(ValueError, match="weight_0"):
        wootz.load(zipped(entries))


def test_model_without_data_is_refused():
    with torch.device("meta"):
        archive = archive_of(nn.Linear(2, 2), torch.ones(2))
    with pytest.raises(NotImplementedError, match="meta device"):
        wootz.load(archive)


def test_weights_whose_sign_is_a_flag_survive_compiling():
    class Flagged(nn.Module):
        def __init__(self):
            super().__init__()
            z = torch.complex(random(3), random(3) + 1)
            self.weight = nn.Parameter(z.conj())
            self.register_buffer("negated", z.conj().imag, persistent=False)

        def forward(self, x):
            return x * self.weight + self.negated

    program = torch.export.export(Flagged(), (random(3),))
    assert_same_call(wootz.compile(program), Flagged(), random(3))
    assert program.state_dict["weight"].is_conj()


def test_pickled_tensor_is_never_opened(archive):
    def mark(root):
        root["config"]["linear.bias"]["use_pickle"] = True

    with pytest.raises(NotImplementedError, match=r"'linear\.bias' is a tensor subclass"):
        wootz.load(edited(archive, WEIGHTS, mark))


@pytest.mark.parametrize(
    ("guard", "problem"),
    [
        ("__import__('os').getpid() > 0", "not understood"),
        ("(" * 100_000 + "1", "nests more than 64"),
        ("(L['x'].size()[0] ** 900) ** 900 > 0", "more than 1000 terms"),
    ],
    ids=["code", "deep", "long"],
)
def test_guards_are_parsed_within_limits(archive, guard, problem):
    with pytest.raises(NotImplementedError, match=problem):
        wootz.load(edited(archive, PROGRAM, lambda root: root.update(guards_code=[guard])))


@pytest.mark.parametrize(
    ("sizes", "problem"), [([1] * 17, "limit is 16"), ([2**30, 2**30], "more than .* elements")]
)
def test_limits_of_rank_and_size(archive, sizes, problem):
    def enlarge(root):
        listed = [{"as_int": size} for size in sizes]
        root["graph_module"]["graph"]["tensor_values"]["x"].update(sizes=listed, strides=listed)

    with pytest.raises(NotImplementedError, match=problem):
        wootz.load(edited(archive, PROGRAM, enlarge))


@pytest.mark.parametrize("least", [2**47, 2**63 - 1])
def test_limit_of_size_holds_for_the_least_dynamic_size(archive, least):
    def enlarge(root):
        for limits in root["range_constraints"].values():
            limits["min_val"] = least

    with pytest.raises(NotImplementedError, match=r"the input 'x' has more than .* elements"):
        wootz.load(edited(archive, PROGRAM, enlarge))


def with_nodes(archive, calls):
    """Each call is an operator and its other arguments. It takes the last one's result."""

    def extend(root):
        last = "x"
        for i, (target, arguments) in enumerate(calls):
            named = {"self": {"as_tensor": {"name": last}}} | arguments
            last = f"added{i}"
            root["graph_module"]["graph"]["nodes"].append(
                {
                    "target": target,
                    "inputs": [{"name": name, "arg": value} for name, value in named.items()],
                    "outputs": [{"as_tensor": {"name": last}}],
                    "metadata": {},
                }
            )

    return edited(archive, PROGRAM, extend)


@pytest.mark.parametrize(
    ("calls", "problem"),
    [
        ([("aten.neg.default", {})] * 100_000, "more than 100000 operators"),
        ([("aten.diff.default", {"n": {"as_int": 2**16}})] * 99, "more than 1000000 primitives"),
        ([("aten.repeat.default", {"repeats": {"as_ints": [1] * 99}})], "99 axes.* limit is 16"),
        ([("aten.repeat.default", {"repeats": {"as_ints": [99, 99]}})] * 9, "than .* elements"),
    ],
    ids=["operators", "primitives", "rank", "elements"],
)
def test_limits_of_the_graph(archive, calls, problem):
    with pytest.raises(NotImplementedError, match=problem):
        wootz.load(with_nodes(archive, calls))


def test_limit_of_the_json(archive):
    padded = entries_of(archive)[PROGRAM] + b" " * 2**27
    with pytest.raises(NotImplementedError, match="limit is 134217728"):
        wootz.load(zipped(entries_of(archive) | {PROGRAM: padded}))


def test_a_long_chain_of_reshapes():
    """As one view, its position would double in length at each step."""

    def shuffle(x):
        for rows in [3, 5, 7] * 20:
            x = x.reshape(rows, -1).T
        return x

    check(shuffle, random(210))


def test_deeply_nested_json(archive):
    with pytest.raises(ValueError, match=r"damaged.* nest more than 1024"):
        wootz.load(zipped(entries_of(archive) | {PROGRAM: "[" * 10**6 + "]" * 10**6}))


def test_result_that_contradicts_the_file_is_refused(archive):
    def retype(root):
        root["graph_module"]["graph"]["tensor_values"]["linear"]["dtype"] = 8

    with pytest.raises(RuntimeError, match=r"should be float64\[3, 6\], but Wootz computes"):
        wootz.load(edited(archive, PROGRAM, retype))


def test_a_result_that_older_releases_record_wrongly_is_blamed_on_them():
    def count_in_floats(root):
        graph = root["graph_module"]["graph"]
        (node,) = (x for x in graph["nodes"] if "unique" in x["target"])
        graph["tensor_values"][node["outputs"][2]["as_tensor"]["name"]]["dtype"] = 7

    archive = archive_of(lambda x: x.unique(return_counts=True), random(5))
    with pytest.raises(RuntimeError, match=r"should be float32.* PyTorch before 2\.13"):
        wootz.load(edited(archive, PROGRAM, count_in_floats))


def load_and_run(archive):
    """Whether it worked. Any exception but a `wootz.Error` fails the test."""
    try:
        wootz.load(archive, verify=False)(random(3, 4))
    except wootz.Error:
        return False
    return True


def test_damaged_bytes(archive):
    generator = Random(0)
    outcomes = set()
    for _ in range(300):
        damaged = bytearray(archive)
        for _ in range(3):
            damaged[generator.randrange(len(damaged))] = generator.randrange(256)
        outcomes.add(load_and_run(damaged))
    assert outcomes == {False, True}


def places_in(document):
    """Each (container, key) of a JSON document."""
    for key, value in document.items() if isinstance(document, dict) else enumerate(document):
        yield document, key
        if isinstance(value, dict | list):
            yield from places_in(value)


@pytest.mark.parametrize("entry", [PROGRAM, WEIGHTS])
def test_damaged_json(archive, entry):
    generator = Random(0)

    def damage(root):
        places = list(places_in(root))
        container, key = generator.choice(places)
        alike = [other[k] for other, k in places if type(other[k]) is type(container[key])]
        extremes = [-1, 0, 2**40, 2**63 - 1, -(2**63), 1e300, None, "", [], {}]
        container[key] = copy.deepcopy(generator.choice(generator.choice([alike, extremes])))

    outcomes = {load_and_run(edited(archive, entry, damage)) for _ in range(600)}
    assert outcomes == {False, True}
