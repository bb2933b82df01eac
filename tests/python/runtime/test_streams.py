"""Streams, events and the profiler."""

import json
import re
import threading
import weakref

import numpy as np
import pytest
import torch

import wootz
from tests.support.harness import export_to, perceptron, run_program
from tests.support.toy_device import ToyDevice, held, raises, upload, values
from wootz import Buffer, DType, Event, Stream

maps = pytest.mark.maps


@maps("Buffer.stream")
def test_the_current_stream_nests_and_belongs_to_a_thread(device):
    def current():
        return Buffer(DType.int8, 1, device).stream

    with Stream(device) as outer:
        with Stream(device) as inner, Stream("toy:1"):
            assert current() == inner != outer
        seen = []
        thread = threading.Thread(target=lambda: seen.append(current()))
        thread.start()
        thread.join()
        assert current() == outer and seen == [device.default_stream]
    assert current() == device.default_stream


@maps("torch.mps.Event", "torch.mps.Event.record", "torch.mps.Event.query")
@maps("torch.mps.Event.synchronize")
def test_work_is_asynchronous(device):
    target, source = Buffer.zeros(1, DType.int64, device, pinned=True), upload([7], device)
    unordered = target.to_numpy()
    done = Event(device)
    assert not done.query()
    stream = Stream(device)
    with held(stream), stream:
        target.inplace_copy_from(source)
        done.record()
        assert not done.query() and unordered[0] == 0
    done.synchronize()
    assert done.query() and unordered[0] == 7


@maps("torch.mps.Event.wait", "torch.mps.synchronize")
def test_events_order_streams(device):
    first, second, third = Stream(device), Stream(device), Stream("toy")
    with held(first):
        with second:
            first.record_event().wait()
        third.wait_for(second.record_event())
        later = [second.record_event(), third.record_event()]
        Stream(device).record_event().synchronize()
        assert not any(event.query() for event in later)
    device.synchronize()
    assert later[0].query()
    wootz.synchronize()
    assert later[1].query()


@maps("torch.mps.Event.elapsed_time")
def test_elapsed_time(device):
    start, middle, end = (Event(device, enable_timing=True) for _ in range(3))
    with raises(RuntimeError, "recorded"):
        start.elapsed_time(end)
    for event in [start, middle, end]:
        Buffer.zeros(1000, DType.int8, device)
        event.record()
    parts = start.elapsed_time(middle) + middle.elapsed_time(end)
    assert start.elapsed_time(end) == pytest.approx(parts)
    with raises(RuntimeError, "after the start"):
        end.elapsed_time(start)
    with raises(RuntimeError, "enable_timing"):
        start.elapsed_time(device.default_stream.record_event())


def test_a_dropped_source_lives_until_it_has_been_read(device):
    array = np.arange(3)
    alive = weakref.ref(array)
    stream = Stream(device)
    with held(stream), stream:
        result = Buffer.from_numpy(array).copy(device)
        del array
        assert alive() is not None
    assert values(result) == [0, 1, 2] and alive() is None


def test_an_error_in_queued_work_surfaces_once(monkeypatch):
    monkeypatch.setattr(ToyDevice, "broken", True)
    with Stream("toy"):
        Buffer.zeros(1, DType.int8, "toy")
    with raises(RuntimeError, "write raised OSError.*the cable is loose"):
        wootz.synchronize()
    monkeypatch.undo()
    assert values(upload([1], "toy")) == [1]


@maps("torch.mps.profiler.start", "torch.mps.profiler.stop")
def test_the_profiler_records_between_start_and_stop(device):
    source = upload(np.ones(100), device)
    wootz.profiler.start()
    with raises(RuntimeError, "already running"):
        wootz.profiler.start()
    with Stream(device) as stream:
        source.copy()
    trace = wootz.profiler.stop()
    source.copy()
    records = [r for r in trace.records if r.device == device]
    assert [(r.kind, r.bytes) for r in records] == [("allocation", 800), ("copy", 800)]
    assert all(f"{r.stream} of" in repr(stream) for r in records)
    assert re.search(rf"{records[1].name} +copy +{device} +1 ", trace.summary())
    with raises(RuntimeError, "not running"):
        wootz.profiler.stop()
    with raises(ValueError, "unknown profiler mode 'all'"):
        wootz.profiler.start("all")


@maps("torch.mps.profiler.profile", "torch.mps.profiler.metal_capture")
@pytest.mark.parametrize(
    ("mode", "phases"), [("interval", {"X"}), ("event", {"i"}), ("Event, interval", {"X", "i"})]
)
def test_chrome_trace(tmp_path, mode, phases):
    with wootz.profiler.profile(mode, path=tmp_path / "trace.json"):
        with Stream():
            total = wootz.ops.add(upload([1.0], "cpu"), 1)
        total.to("toy")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    work = [e for e in events if e["ph"] != "M"]
    assert {e["ph"] for e in work} == phases
    assert {e["cat"] for e in work} == {"kernel", "copy", "allocation"}
    tracks = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert any(
        tracks[e["pid"], e["tid"]].startswith("stream") for e in work if e["cat"] == "kernel"
    )


def test_the_profiler_can_wait_for_each_submission():
    array = np.zeros(1 << 20)
    with wootz.profiler.profile(wait_until_completed=True), Stream():
        Buffer.from_numpy(array)[:] = 1
        assert array[-1] == 1


def test_bench_writes_a_trace(tmp_path):
    model = export_to(tmp_path / "m.pt2", perceptron(), torch.ones(2, 8))
    trace = tmp_path / "trace.json"
    result = run_program(
        "wootz", "bench", model, "--seconds", 0, "--trace", trace, "--profile", "--json"
    )
    traced = {
        e["name"] for e in json.loads(trace.read_text())["traceEvents"] if e.get("cat") == "kernel"
    }
    assert traced == {entry["kernel"] for entry in json.loads(result.stdout)["profile"]}
