"""The `wootz` program."""

import json
import subprocess

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import wootz
from tests.support.harness import Function, export_to, run_program, user_environment

X = np.arange(6, dtype=np.float32).reshape(2, 3)
IDS = np.array([2, 0])


@torch.library.custom_op("test_cli::mystery", mutates_args=())
def mystery(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


mystery.register_fake(torch.empty_like)


class Counter(torch.nn.Module):
    """Fills its log by its second call, as a key-value cache would."""

    def __init__(self):
        super().__init__()
        self.register_buffer("log", torch.zeros(2))
        self.register_buffer("position", torch.zeros(1, dtype=torch.int64))

    def forward(self, x):
        self.log[self.position] = x
        self.position += 1
        return self.log.sum()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    export_to(
        folder / "model.pt2",
        Function(lambda x, ids: {"picked": x[:, ids], "doubled": x * 2}),
        torch.from_numpy(X),
        torch.from_numpy(IDS),
        dynamic_shapes=({0: torch.export.Dim("batch", max=64)}, None),
    )
    export_to(folder / "counter.pt2", Counter(), torch.ones(1))
    unsupported = torch.nn.Sequential(torch.nn.ReLU(), Function(lambda x: mystery(x)))
    export_to(folder / "unsupported.pt2", unsupported, torch.ones(3))
    np.save(folder / "x.npy", X)
    np.save(folder / "ids.npy", IDS)
    np.save(folder / "one.npy", np.ones(1, np.float32))
    np.savez(folder / "both.npz", x=X, ids=IDS)
    np.savez(folder / "far.npz", x=X, ids=IDS + 5)
    np.savez(folder / "loose.npz", x=X.astype(np.float64), ids=IDS.astype(np.int32))
    np.savez(folder / "more.npz", names=["a", "b"], x=X, ids=IDS, labels=IDS)
    np.savez(folder / "words.npz", x=["a", "b"], ids=IDS)
    return folder


@pytest.fixture
def cli(folder):
    def run(line, status=0):
        result = run_program("wootz", *line.split(), cwd=folder)
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.mark.parametrize(
    "inputs",
    [
        "--input x=x.npy --input ids=ids.npy",
        "-i both.npz",
        "-i ids.npy -i x=both.npz",
        "-i loose.npz",
        "-i more.npz",
    ],
)
def test_run_saves_outputs_by_name(cli, inputs, tmp_path):
    result = cli(f"run {inputs} model.pt2 --output {tmp_path}/out.npz")
    assert "picked: float32 [2, 2] = [2, 0, 5, 3]\n" in result.stdout
    with np.load(tmp_path / "out.npz") as outputs:
        assert_array_equal(outputs["picked"], X[:, IDS])
        assert_array_equal(outputs["doubled"], X * 2)


def test_tensor_that_is_no_input_is_named(cli):
    assert "takes no [labels], which 'more.npz'" in cli("run model.pt2 -i more.npz").stderr


@pytest.mark.parametrize(
    ("dtype", "given", "outcome"),
    [
        (torch.int32, np.array([[-(2**31), 7]]), "= [-2147483648, 7]"),
        (torch.int32, np.array([[0, 2**31]]), "cannot hold 2147483648, its int64 at flat index 1"),
        (torch.int64, np.array([[0, 2**63]], np.uint64), "cannot hold 9223372036854775808"),
        (torch.uint8, np.array([[-1, 0]], np.int8), "cannot hold -1"),
        (torch.int64, np.array([[True, False]]), "= [1, 0]"),
        (torch.bool, np.array([[1, 0]]), "= [1, 0]"),
        (torch.bool, np.array([[1, 2]]), "cannot hold 2"),
        (torch.int64, np.array([[1.0, 2.0]]), "dtype float64, but the model expects int64"),
        (torch.float32, np.array([[0.1, -np.inf]], ">f8"), "= [0.1, -inf]"),
        (torch.float32, np.array([[0, 1e300]]), "takes float32, which cannot hold 1e+300"),
        (torch.bfloat16, np.array([[1.5, np.nan]], np.float32), "= [1.5, nan]"),
        (torch.complex64, np.array([[1.5 - 2j, 0]]), "= [1.5-2j, 0+0j]"),
        (torch.complex64, np.array([[0, 1e300j]]), "1e+300, its complex128 at flat index 1"),
    ],
)
def test_input_is_converted_only_if_it_keeps_its_meaning(cli, tmp_path, dtype, given, outcome):
    model = export_to(
        tmp_path / "m.pt2", Function(lambda x: x.clone()), torch.zeros(1, 2, dtype=dtype)
    )
    np.save(tmp_path / "x.npy", given)
    result = cli(f"run {model} -i {tmp_path}/x.npy", 0 if outcome.startswith("=") else 1)
    assert outcome in result.stdout + result.stderr


def test_only_input_may_have_any_name(cli):
    report = json.loads(cli("run counter.pt2 -i one.npy --json").stdout)
    assert report == {"outputs": [{"name": "output", "dtype": "float32", "shape": []}]}


@pytest.mark.parametrize(
    ("flags", "batch"), [("", 2), ("--size s0=7", 7), ("-i x.npy --size s0=7", 2)]
)
def test_bench_makes_up_inputs(cli, flags, batch):
    report = json.loads(cli(f"bench model.pt2 --seconds 0 --threads 3 --json {flags}").stdout)
    assert [tensor["shape"] for tensor in report["inputs"]] == [[batch, 3], [2]]
    assert (report["threads"], report["calls"]) == (3, 3)
    assert report["fastest_seconds"] <= report["median_seconds"]


def test_bench_makes_up_any_dtype(cli, tmp_path):
    inputs = torch.ones(3, dtype=torch.bfloat16), torch.ones(3, dtype=torch.bool)
    path = export_to(tmp_path / "half.pt2", Function(lambda x, keep: x * keep), *inputs)
    assert "x: bfloat16 [3]; keep: bool [3]" in cli(f"bench {path} --seconds 0").stdout


def test_bench_profiles_a_stateful_model_without_filling_it(cli):
    text = cli("bench counter.pt2 --seconds 0.01 --profile").stdout
    assert all(word in text for word in ("median", "peak memory", "GFLOP/s", "index_put"))


def test_inspect(cli, folder):
    assert cli("inspect model.pt2").stdout == wootz.load(folder / "model.pt2").explain()
    report = json.loads(cli("inspect model.pt2 --json --target x86-64").stdout)
    assert report["inputs"][0]["shape"] == ["s0", 3]
    assert report["inputs"][0]["ranges"]["s0"][1] == 64
    assert (report["target"], report["unsupported"]) == ("x86-64", [])
    origins = [origin for launch in report["launches"] for origin in launch["origins"]]
    assert "aten.mul.Tensor" in {origin["operator"] for origin in origins}
    state = json.loads(cli("inspect counter.pt2 --json").stdout)["state"]
    assert {tensor["name"] for tensor in state} == {"log", "position"}


def test_inspect_lists_unsupported_operators(cli):
    listed = "test_cli.mystery.default: supply it with register_op before loading\n      in 1\n"
    assert listed in cli("inspect unsupported.pt2", 1).stdout
    report = json.loads(cli("inspect unsupported.pt2 --json", 1).stdout)
    assert report["inputs"][0]["shape"] == [3]
    assert [(op["operator"], op["module_paths"]) for op in report["unsupported"]] == [
        ("test_cli.mystery.default", ["1"])
    ]


def test_ops(cli):
    names = [op["name"] for op in json.loads(cli("ops --json").stdout)]
    assert "aten.linear.default" in names
    assert [line.split()[0] for line in cli("ops").stdout.splitlines()] == names


def test_help_and_version(cli):
    assert cli("--version").stdout == f"wootz {wootz.__version__}\n"
    assert "--weight-dtype" in cli("run --help").stdout


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "no command is given; the commands are run, "),
        ("walk model.pt2", 2, "unknown command 'walk'; the commands are run, "),
        ("run", 2, "model is required"),
        ("run model.pt2 --thread 2", 2, "unknown flag '--thread'; the flags are --help, --json, "),
        ("run model.pt2 x.npy", 2, "'x.npy' follows no flag; the flags are "),
        ("run model.pt2 --threads 0", 2, "threads must be from 1"),
        ("run model.pt2 --target pentium", 2, "pentium"),
        ("run model.pt2 --precision int3", 2, "expected 'bfloat16' or 'int8'"),
        ("run absent.pt2", 1, "'absent.pt2': No such file"),
        ("run x.npy", 1, "a NumPy array, not a model"),
        ("run unsupported.pt2", 1, "test_cli.mystery.default"),
        ("run model.pt2 -i x.npy", 1, "missing ids (int64 [2])"),
        ("run model.pt2 -i y=x.npy", 1, "no input 'y'; it takes x (float32 [s0, 3]), ids"),
        ("run model.pt2 -i both.npz -i x.npy", 1, "'x' is given twice"),
        ("run model.pt2 -i x=ids.npy -i ids.npy", 1, "dtype int64, but the model expects float32"),
        ("run model.pt2 -i words.npz", 1, "'words.npz/x.npy' holds NumPy dtype '<U1'"),
        ("run model.pt2 -i x=words.npz", 1, "'words.npz/x.npy' holds NumPy dtype '<U1'"),
        ("run model.pt2 -i far.npz", 1, "out of"),
        ("run model.pt2 -i both.npz -o absent/out.npz", 1, "absent/out.npz"),
        ("bench model.pt2 --size n=3", 1, "dynamic sizes are [s0], in x (float32 [s0, 3])"),
        ("bench model.pt2 --size s0=many", 1, "expected a size"),
    ],
)
def test_failure_goes_to_stderr(cli, line, status, message):
    result = cli(line, status)
    assert message in result.stderr
    assert result.stdout == ""


def test_full_stdout_is_a_failure():
    with open("/dev/full", "w") as full:
        result = subprocess.run(
            ["wootz", "ops"], env=user_environment(), stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert (result.returncode, "No space left" in result.stderr) == (1, True)


def test_long_work_reports_progress(folder):
    command = ["wootz", "bench", "model.pt2", "-i", "both.npz", "--seconds", "1000"]
    with subprocess.Popen(
        command, cwd=folder, env=user_environment(), stderr=subprocess.PIPE, text=True
    ) as process:
        line = process.stderr.readline()
        process.kill()
    assert line.startswith("wootz: ")
    assert "model.pt2" in line
