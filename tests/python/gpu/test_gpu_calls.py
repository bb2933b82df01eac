"""Models on each GPU that is here, PoCL included. Other suites check what the kernels compute."""

import copy
import json
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.export import Dim
from torch.testing import assert_close

import wootz
from tests.support.harness import Accumulator, Function, export_to, perceptron, run_program
from wootz import Buffer

GPUS = [str(device) for device in wootz.devices() if device.kind in ("cuda", "opencl")]
X = torch.linspace(-1, 1, 24).reshape(3, 8)
ONES = torch.ones(4)
SCALE = "on_gpu::scale(Tensor x, float by) -> Tensor"

library = torch.library.Library("on_gpu", "DEF")
library.define(SCALE.partition("::")[2])
library.impl("scale", lambda x, by: x.new_empty(x.shape), "Meta")


@pytest.fixture(scope="module", params=GPUS)
def device(request):
    return wootz.Device(request.param)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("gpu") / "scores.pt2"
    return export_to(path, perceptron(), X, dynamic_shapes=({0: Dim("batch")},))


@pytest.fixture(scope="module")
def scores(archive, device):
    return wootz.load(archive, device=device)


def upload(tensor, device):
    return Buffer.from_dlpack(tensor).to(device)


def download(buffer):
    return torch.from_numpy(buffer.to_numpy())


def portable_target(device):
    return "opencl" if device.kind == "opencl" else "sm_80"


def transfers_in(trace):
    return [x.name for x in trace.records if x.kind == "copy" and "host" in x.name]


def test_results_are_of_the_first_inputs_kind(scores, device):
    expected = perceptron()(X)
    assert scores.device == device
    assert_close(scores(X), expected)
    assert_close(scores(X.T.contiguous().T.numpy()), expected.numpy())
    for place in (wootz.CPU(), device):
        result = scores(upload(X, place))
        assert result.device == place
        assert_close(download(result), expected)


def test_one_compilation_serves_every_size(scores):
    for batch in (0, 1, 67, 300):
        x = torch.randn(batch, 8)
        assert_close(scores(x), perceptron()(x))


def test_device_buffers_never_touch_the_host(scores, device):
    wide = torch.randn(6, 17)
    there = upload(wide, device)
    views = [np.s_[1:4, :8], np.s_[::2, 1::2]]
    with wootz.profiler.profile() as trace, wootz.Stream(device) as stream:
        results = [scores(there[view]) for view in views]
    assert transfers_in(trace) == []
    kernels = [x for x in trace.records if x.kind == "kernel"]
    assert kernels
    assert {x.device for x in kernels} == {device}
    assert "default stream" not in {x.stream for x in kernels}
    stream.synchronize()
    for view, result in zip(views, results, strict=True):
        assert_close(download(result), perceptron()(wide[view]))
    with wootz.profiler.profile() as trace:
        scores(X)
    assert transfers_in(trace) == ["host to device", "device to host"]


def test_profile_and_explain(scores):
    profile = scores.profile(X)
    assert profile.kernels
    for kernel in profile.kernels:
        assert kernel.name in scores.explain()
    assert any(kernel.gigaflops_per_second > 0 for kernel in profile.kernels)


def test_faults_have_the_cpus_message_and_come_late_for_device_buffers(device):
    function = Function(lambda table, ids, by: table[ids] // by)
    table, good, two = torch.arange(5) * 10, torch.tensor([4, 1]), torch.tensor([2, 2])
    program = torch.export.export(function, (table, good, two))
    model, on_cpu = wootz.compile(program, device=device), wootz.compile(program)
    for ids, by, error in [(good + 1, two, IndexError), (good, two * 0, ZeroDivisionError)]:
        with pytest.raises(error) as expected:
            on_cpu(table, ids, by)
        with pytest.raises(error) as at_once:
            model(table, ids, by)
        model(upload(table, device), ids, by)
        with pytest.raises(error) as late:
            device.synchronize()
        device.synchronize()
        assert str(at_once.value) == str(late.value) == str(expected.value)
        assert model(table, good, two).tolist() == [20, 5]


class Doubled(Accumulator):
    def forward(self):
        return self.total * 2


def test_state_lives_on_the_device(device):
    methods = {"forward": Accumulator(), "read": Doubled()}
    model = wootz.compile(methods, args={"forward": (ONES,), "read": ()}, device=device)
    assert model.state["total"].device == device
    ones = upload(ONES, device)
    results = [model(ones) for _ in range(3)]
    assert [result[0].item() for result in results] == [22, 24, 26]
    assert model.methods["read"]().tolist() == [26] * 4
    assert model.clone()(ONES)[0] == 22
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert (twin.device, twin(ONES)[0]) == (device, 28)
    model.reset()
    assert model(ONES)[0] == 22


class Counting(Accumulator):
    def forward(self, ids):
        return self.total.add_(torch.arange(4.0).flip(0)[ids].sum()) * 2


def test_a_failed_call_leaves_the_state(device):
    good, bad = torch.tensor([0, 1]), torch.tensor([0, 4])
    model = wootz.compile(Counting(), (good,), device=device)
    for ids in (bad, upload(bad, device)):
        with pytest.raises(IndexError):
            model(ids).to_numpy()
        assert model.state["total"][0].item() == 10
    assert model(good)[0] == 30


def test_control_flow_sizes_from_data_numbers_and_written_inputs(device):
    def function(x, count):
        count.add_(1)
        (grown,) = torch.while_loop(lambda y: y.sum() < 100, lambda y: (y * 2,), (x,))
        chosen = torch.cond(x[0] > 1, torch.neg, torch.clone, (grown,))
        large = chosen[x > 1]
        return large, large.shape[0]

    count = torch.zeros(2, dtype=torch.int64)
    model = wootz.compile(Function(function), (ONES, count.clone()), device=device)
    large, size = model(torch.tensor([2.0, 1, 3, 1]), count)
    assert (large.tolist(), size, count.tolist()) == ([-32, -48], 2, [1, 1])
    there = upload(count, device)
    large, size = model(upload(ONES, device), there)
    assert (large.device, large.shape, size, there[0].item()) == (device, (0,), 0, 2)


def test_random_numbers_come_from_the_devices_generator(device):
    program = torch.export.export(Function(lambda x: torch.rand_like(x)), (ONES,))
    model, on_cpu = wootz.compile(program, device=device), wootz.compile(program)
    wootz.CPU().manual_seed(3)
    device.manual_seed(3)
    first, second = model(ONES), model(ONES)
    assert_array_equal(first, on_cpu(ONES))
    assert not first.equal(second)


def test_operators_of_ones_own(device):
    sources = {
        "opencl": "kernel void scale(global const float* x, float by, global float* y) {"
        "y[get_global_id(0)] = x[get_global_id(0)] * by; }",
        "cuda": 'extern "C" __global__ void scale(const float* x, float by, float* y) {'
        "const int i = blockIdx.x * blockDim.x + threadIdx.x; y[i] = x[i] * by; }",
    }
    function = Function(lambda x: torch.ops.on_gpu.scale(x + 1, 3.0) + 1)
    wootz.register_op(SCALE, device.compile_shader(sources[device.kind]).scale)
    try:
        model, x = wootz.compile(function, (X,), device=device), upload(X, device)
        with wootz.profiler.profile() as trace:
            result = model(x)
        assert transfers_in(trace) == []
        assert_close(download(result), (X + 1) * 3 + 1)
        assert_close(model(X), (X + 1) * 3 + 1)
        wootz.register_op(SCALE, lambda x, by: x - by)
        assert_close(download(model(x)), (X + 1) - 3 + 1)
    finally:
        wootz.register_op(SCALE, None)


def test_single_operators(device):
    a, out = upload(X, device), Buffer.zeros((3, 8), wootz.DType.float32, device)
    with wootz.profiler.profile() as trace:
        total = wootz.ops.add(a, a)
        wootz.ops.add(total, a, out=out)
    assert (total.device, transfers_in(trace)) == (device, [])
    assert_close(download(out), 3 * X)
    assert_close(download(wootz.ops.add(X.numpy(), a)), 2 * X)
    wootz.ops.add_(out, a)
    assert_close(download(out), 4 * X)


def test_backend_trains(device):
    def loss(x):
        return (x * x).sum()

    x = X.clone().requires_grad_()
    with wootz.profiler.profile() as trace:
        torch.compile(loss, backend="wootz", options={"device": device})(x).backward()
    assert_close(x.grad, 2 * X)
    assert device in {record.device for record in trace.records if record.kind == "kernel"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no CUDA device")
def test_backend_takes_the_device_of_cuda_tensors():
    module, x = perceptron().cuda(), X.cuda()

    def function(x):
        return module(x), x.sum().cpu()

    for freeze in (False, True):
        options = {"fallback": False, "freeze": freeze}
        assert_close(torch.compile(function, backend="wootz", options=options)(x), function(x))


def test_saved_file_runs_on_the_device_and_the_cpu(scores, device, tmp_path):
    path = tmp_path / "scores.wootz"
    scores.save(path)
    for place in (device, wootz.CPU()):
        assert_close(wootz.load(path, device=place)(X), perceptron()(X))
    loaded = wootz.load(path, device=device)

    loaded.save(path, "x86-64")
    with pytest.raises(RuntimeError, match="no code that runs on this device: x86-64 needs"):
        wootz.load(path, device=device)
    assert wootz.load(path, device="auto").device.is_host
    loaded.save(path, loaded.target)
    with pytest.raises(RuntimeError, match=f"needs the device '{device.kind}'"):
        wootz.load(path)


def test_command_line(archive, device, tmp_path):
    def report(*words):
        result = run_program("wootz", *words, "--json", cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    target = portable_target(device)
    saved = report("compile", archive, "-o", "m.wootz", "--target", target, "--target=x86-64")
    assert saved["targets"] == ["x86-64", target]
    assert report("inspect", archive, "--target=sm_90")["target"] == "sm_90"
    assert report("inspect", "m.wootz")["target"] == "x86-64"
    seen = report("inspect", "m.wootz", "--device", device)
    assert (
        [x["target"] for x in seen["targets"] if not x["missing"]] == [seen["target"]] == [target]
    )

    np.save(tmp_path / "x.npy", X.numpy())
    report("run", "m.wootz", "--device", device, "-i", "x.npy", "-o", "y.npy")
    assert_close(np.load(tmp_path / "y.npy"), perceptron()(X).numpy())
    timed = report("bench", "m.wootz", "--device", device, "--seconds=0", "--profile")
    assert (timed["device"], len(timed["profile"]) > 0) == (str(device), True)
    refused = run_program("wootz", "run", archive, "--device", f"{device.kind}:99")
    assert (refused.returncode, "does not exist" in refused.stderr) == (1, True)


def test_targets_must_fit_the_device(archive, device, monkeypatch):
    other = "sm_80" if device.kind == "opencl" else "opencl"
    with pytest.raises(ValueError, match=f"cannot run this: the code is for {other}"):
        wootz.load(archive, device=device, target=other)
    with pytest.raises(ValueError, match="the code is for a CPU"):
        wootz.load(archive, device=device, target="x86-64")
    with pytest.raises(ValueError, match="choose the device 'opencl'"):
        wootz.load(archive, target="opencl")
    monkeypatch.setenv("WOOTZ_TARGET", "x86-64")
    assert wootz.load(archive, device=device).target.startswith(("opencl", "sm_"))
    monkeypatch.setenv("WOOTZ_TARGET", "opencl")
    assert wootz.load(archive).device.is_host


def test_too_little_memory(scores, archive, device):
    x = np.zeros((1 << 18, 8), np.float32)
    device.empty_cache()
    device.set_per_process_memory_fraction(1e-12)
    try:
        with pytest.raises(MemoryError, match=f"{device} is out of memory"):
            scores(x)
        with pytest.raises(MemoryError, match=f"{device} is out of memory"):
            wootz.load(archive, device=device)
    finally:
        device.set_per_process_memory_fraction(0.0)
    assert_close(scores(X), perceptron()(X))


def test_without_a_driver_nothing_runs_on_the_cpu_instead(archive, tmp_path):
    hidden = {"OCL_ICD_VENDORS": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    missing = json.loads(run_program("wootz", "devices", "--json", **hidden).stdout)["missing"]
    assert missing
    for kind in (each["kind"] for each in missing):
        result = run_program("wootz", "bench", archive, "--device", kind, **hidden)
        assert (result.returncode, f"there is no '{kind}' device" in result.stderr) == (1, True)
