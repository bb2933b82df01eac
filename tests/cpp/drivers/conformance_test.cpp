// What every device must do. It runs on each one found, and on a kind that is added from outside.
#include <algorithm>
#include <latch>
#include <random>
#include <thread>

#include "buffer_testing.h"
#include "device/generator.h"
#include "device/profiler.h"
#include "device/storage.h"
#include "device/stream.h"
#include "device/transfer.h"
#include "drivers/gate.h"
#include "drivers/registry.h"

namespace wootz {

void PrintTo(const Device& device, std::ostream* stream) { *stream << to_string(device); }

namespace {

/// The least that a device can be: memory that the host cannot address, and reads and writes.
class MinimalBackend final : public Backend {
 public:
  std::string name() const override { return "minimal"; }
  int64_t recommended_memory() const override { return int64_t{1} << 30; }

  std::optional<DeviceMemory> allocate(int64_t bytes, bool pinned) override {
    if (bytes > recommended_memory()) return std::nullopt;
    auto* data = static_cast<std::byte*>(std::aligned_alloc(64, bytes));
    return DeviceMemory{data, pinned ? data : nullptr};
  }
  void free(const DeviceMemory& memory, int64_t, bool) noexcept override {
    std::free(memory.handle);
  }

  std::unique_ptr<Queue> open_queue() override {
    struct MinimalQueue final : Queue {
      void write(const DeviceMemory& memory, int64_t offset,
                 std::span<const std::byte> bytes) override {
        std::ranges::copy(bytes, static_cast<std::byte*>(memory.handle) + offset);
      }
      void read(const DeviceMemory& memory, int64_t offset, std::span<std::byte> bytes) override {
        std::copy_n(static_cast<std::byte*>(memory.handle) + offset, bytes.size(), bytes.begin());
      }
    };
    return std::make_unique<MinimalQueue>();
  }
};

std::vector<Device> register_and_list_devices() {
  register_device_kind("minimal", [] {
    std::vector<std::unique_ptr<Backend>> backends;
    backends.push_back(std::make_unique<MinimalBackend>());
    return backends;
  });
  return all_devices();
}

class Conformance : public testing::TestWithParam<Device> {
 protected:
  void TearDown() override {
    device().set_memory_fraction(0);
    device().synchronize();
  }

  const Device& device() const { return GetParam(); }
  Buffer on_device(const Buffer& host) const { return host.copy().to(device()); }
};

/// A view of `shape` in a flat Buffer, with its axes in a random order, direction and spacing.
Buffer random_view(const Buffer& flat, const Sizes& shape, std::mt19937& random) {
  std::vector<size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  Sizes strides(shape.size());
  int64_t span = 1;
  for (const size_t axis : order) {
    strides[axis] = span * (random() % 4 == 0 ? 2 : 1);
    span = strides[axis] * shape[axis];
  }
  Buffer view = flat.slice(0, static_cast<int64_t>(random() % 4), 1).as_strided(shape, strides);
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (random() % 5 == 0) view = view.slice(axis, shape[axis] - 1, shape[axis], -1);
  }
  return view;
}

/// Where each element of a view starts, counted in 4-bit units.
Integers nibble_offsets(const Buffer& view) {
  Integers offsets{view.bit_offset() / 4};
  for (int axis = 0; axis < view.rank(); ++axis) {
    Integers next;
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < view.shape()[axis]; ++i) {
        next.push_back(offset + i * view.strides()[axis] * size_in_bits(view.dtype()) / 4);
      }
    }
    offsets = std::move(next);
  }
  return offsets;
}

std::vector<uint8_t> nibbles_of(const Buffer& flat) {
  std::vector<uint8_t> nibbles;
  const Buffer host = flat.to(Device::cpu());
  for (const std::byte byte : host.bytes()) {
    nibbles.push_back(std::to_integer<uint8_t>(byte) & 15);
    nibbles.push_back(std::to_integer<uint8_t>(byte) >> 4);
  }
  return nibbles;
}

TEST_P(Conformance, CopiesBetweenAnyViewsChangeOnlyTheirElements) {
  constexpr DType kDTypes[] = {DType::Float4E2M1FN, DType::UInt8,   DType::Float16,
                               DType::Float32,      DType::Float64, DType::Complex128};
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const DType dtype = kDTypes[seed % 6];
    Sizes shape(random() % 4);
    for (int64_t& size : shape)
      size = 1 + static_cast<int64_t>(random() % (shape.size() < 3 ? 40 : 9));
    const auto random_flat = [&] {
      const Buffer host(dtype, {8 * checked_size_in_bytes(DType::UInt8, shape) + 4});
      for (std::byte& byte : host.bytes()) byte = static_cast<std::byte>(random());
      return random() % 3 == 0 ? host : host.to(device());
    };
    const Buffer target = random_flat();
    const Buffer origin = random() % 4 == 0 ? target : random_flat();
    const Buffer destination = random_view(target, shape, random);
    if (random() % 4 == 0) std::ranges::reverse(shape);
    const Buffer source = random_view(origin, shape, random);

    std::vector<uint8_t> expected = nibbles_of(target);
    const std::vector<uint8_t> original = nibbles_of(origin);
    const Integers to = nibble_offsets(destination);
    const Integers from = nibble_offsets(source);
    for (size_t i = 0; i < to.size(); ++i) {
      std::copy_n(&original[from[i]], size_in_bits(dtype) / 4, &expected[to[i]]);
    }
    destination.inplace_copy_from(source);
    ASSERT_EQ(nibbles_of(target), expected) << "seed " << seed;
  }
}

TEST_P(Conformance, LargeTransposesAreRight) {
  constexpr int64_t kRows = 701;
  constexpr int64_t kColumns = 515;
  const Buffer transposed =
      on_device(counting({kRows, kColumns})).as_strided({kColumns, kRows}, {1, kColumns});
  const Integers values = integers_of(transposed.copy());
  for (int64_t i = 0; i < kRows * kColumns; ++i)
    ASSERT_EQ(values[i], i % kRows * kColumns + i / kRows);
}

TEST_P(Conformance, FillsBroadcastsAndConverts) {
  const Buffer matrix = Buffer::zeros(DType::Int64, {3, 2}, device());
  matrix.select(0, 0).inplace_copy_from(integer_buffer({7}).broadcast_to({2}));
  matrix.slice(0, 1, 1).inplace_copy_from(integer_buffer({-1, 3}).broadcast_to({1, 2}));
  EXPECT_EQ(integers_of(matrix), (Integers{7, 7, -1, 3, 0, 0}));
  const Buffer column = matrix.select(1, 1).astype(DType::Float4E2M1FN).astype(DType::Int64);
  EXPECT_EQ(column.device(), device());
  EXPECT_EQ(integers_of(column), (Integers{6, 3, 0}));
}

TEST_P(Conformance, BatchesAreCheckedFirstAndPinnedMemoryReachesEveryDevice) {
  const Buffer pinned(DType::Int64, {3}, device(), /*pinned=*/true);
  pinned.inplace_copy_from(counting({3}));
  std::vector<Buffer> destinations;
  for (const Device& other : all_devices())
    destinations.push_back(Buffer::zeros(DType::Int64, {3}, other));
  std::vector sources(destinations.size(), pinned);
  sources.back() = counting({4});
  EXPECT_TRUE(raises(ErrorKind::Value, "cannot copy 4 elements",
                     [&] { batch_inplace_copy(destinations, sources); }));
  EXPECT_EQ(integers_of(destinations[0]), (Integers{0, 0, 0}));
  copy_pinned_to_destinations(pinned, destinations);
  for (const Buffer& destination : destinations) {
    EXPECT_EQ(integers_of(destination.to(device())), (Integers{0, 1, 2}));
  }
}

TEST_P(Conformance, WorkRunsInTheBackgroundAndKeepsItsBuffersAlive) {
  const Buffer result = on_device(counting({1000}));
  const int64_t before = device().stats().allocated_bytes;
  const Stream stream(device());
  Gate gate(stream);
  {
    const StreamScope scope(stream);
    result.inplace_copy_from(Buffer::zeros(DType::Int64, {1000}, device()));
  }
  const Event done = stream.record_event();
  EXPECT_FALSE(done.query());
  EXPECT_EQ(device().stats().allocated_bytes, before + 8000);
  gate.open();
  done.synchronize();
  EXPECT_TRUE(done.query());
  EXPECT_EQ(device().stats().allocated_bytes, before);
  EXPECT_EQ(integers_of(result), Integers(1000, 0));
}

TEST_P(Conformance, EventsAndConflictsOrderStreamsAndNothingElseDoes) {
  const Buffer shared = on_device(counting({4}));
  const Stream held(device());
  const auto on_new_stream = [&](const std::function<void(const Stream&)>& submit) {
    const Stream stream(device());
    const StreamScope scope(stream);
    submit(stream);
    return stream.record_event();
  };
  Gate gate(held);
  Buffer snapshot;
  {
    const StreamScope scope(held);
    snapshot = shared.copy();
  }
  const Event after_event =
      on_new_stream([&](const Stream& s) { s.wait_for(held.record_event()); });
  const Event after_stream = on_new_stream([&](const Stream& s) { s.wait_for(held); });
  on_new_stream([&](const Stream&) { shared.copy(); }).synchronize();
  const Event writer =
      on_new_stream([&](const Stream&) { shared.inplace_copy_from(integer_buffer({9, 9, 9, 9})); });
  for (const Event& event : {after_event, after_stream, writer}) EXPECT_FALSE(event.query());
  gate.open();
  EXPECT_EQ(integers_of(shared), (Integers{9, 9, 9, 9}));
  EXPECT_EQ(integers_of(snapshot), (Integers{0, 1, 2, 3}));
}

TEST_P(Conformance, EventsTimeWhatLiesBetweenThem) {
  const Stream stream(device());
  const Event start = stream.record_event(/*enable_timing=*/true);
  stream.submit({.run = [](Queue*) { std::this_thread::sleep_for(std::chrono::milliseconds(2)); }});
  const Event end = stream.record_event(/*enable_timing=*/true);
  EXPECT_GE(start.elapsed_milliseconds(end), 2);
  EXPECT_TRUE(
      raises(ErrorKind::Runtime, "after the start", [&] { end.elapsed_milliseconds(start); }));
}

TEST_P(Conformance, AnErrorIsRaisedOnceByWhicheverWaitComesFirst) {
  const Buffer buffer = on_device(counting({2}));
  const std::function<void(const Stream&)> waits[] = {
      [](const Stream& stream) { stream.synchronize(); },
      [](const Stream& stream) { stream.record_event().synchronize(); },
      [](const Stream& stream) { stream.device().synchronize(); },
      [&](const Stream&) { buffer.synchronize(); }};
  for (const auto& wait : waits) {
    const Stream stream(device());
    stream.submit({.uses = {{buffer.storage(), Access::Write}},
                   .run = [](Queue*) { fail(ErrorKind::Index, "queued failure"); }});
    EXPECT_TRUE(raises(ErrorKind::Index, "queued failure", [&] { wait(stream); }));
    EXPECT_NO_THROW(wait(stream));
  }
}

TEST_P(Conformance, ThreadsAndStreamsShareBuffersWithoutTearing) {
  const Buffer shared = Buffer::zeros(DType::Int64, {512}, device());
  std::vector<std::jthread> threads;
  for (int64_t id = 1; id <= 3; ++id) {
    threads.emplace_back([&, id] {
      for (int round = 0; round < 40; ++round) {
        const StreamScope scope{Stream(device())};
        shared.inplace_copy_from(integer_buffer({id}).broadcast_to({512}));
        const Integers seen = integers_of(shared.copy());
        ASSERT_EQ(seen, Integers(512, seen[0]));
      }
    });
  }
}

TEST_P(Conformance, TheCacheServesAndGivesWayAtTheLimit) {
  constexpr int64_t kMiB = 1 << 20;
  device().empty_cache();
  const MemoryStats before = device().stats();
  for (int i = 0; i < 3; ++i) Buffer(DType::UInt8, {4 * kMiB}, device());
  EXPECT_EQ(device().stats().cache_hits, before.cache_hits + 2);
  EXPECT_EQ(device().stats().driver_bytes, before.driver_bytes + 4 * kMiB);

  device().set_memory_fraction(static_cast<double>(before.driver_bytes + 5 * kMiB) /
                               static_cast<double>(device().recommended_max_memory()));
  Buffer::zeros(DType::UInt8, {2 * kMiB}, device());
  const Buffer kept(DType::UInt8, {4 * kMiB}, device());
  EXPECT_TRUE(raises(ErrorKind::Memory, "2097152 bytes (2.0 MiB) requested",
                     [&] { Buffer(DType::UInt8, {2 * kMiB}, device()); }));
  EXPECT_EQ(integers_of(on_device(counting({2}))), (Integers{0, 1}));
}

TEST_P(Conformance, ASeedGivesTheSameValuesAsOnTheCpu) {
  const auto draw = [](const Device& device) {
    return integers_of(
        random_buffer(Distribution::Normal, DType::Float64, {99}, device).view(DType::Int64));
  };
  seed_all_devices(5);
  const Integers first = draw(device());
  EXPECT_NE(draw(device()), first);
  seed_all_devices(5);
  EXPECT_EQ(draw(Device::cpu()), first);
}

TEST_P(Conformance, TheProfilerAttributesWorkToItsStream) {
  const Buffer source = on_device(counting({100}));
  const Stream stream(device());
  const StreamScope scope(stream);
  start_profiler({});
  source.copy();
  Trace trace = stop_profiler();
  std::erase_if(trace.records,
                [&](const TraceRecord& record) { return record.device != device(); });
  ASSERT_EQ(trace.records.size(), 2);
  EXPECT_EQ(trace.records[0].activity, Activity::Allocation);
  EXPECT_EQ(trace.records[1].activity, Activity::Copy);
  for (const TraceRecord& record : trace.records) {
    EXPECT_EQ(record.stream, stream.name());
    EXPECT_EQ(record.bytes, 800);
  }
}

TEST_P(Conformance, AForkedChildGetsAnAnswerOrAnError) {
  if (!kCanForkWithThreads) GTEST_SKIP();
  const Buffer buffer = on_device(counting({2}));
  const Stream stream(device());
  const Gate gate(stream);
  EXPECT_TRUE(holds_in_forked_child([&]() -> bool {
    if (!device().is_host())
      return raises(ErrorKind::Runtime, "forked child", [&] { integers_of(buffer); });
    const StreamScope scope(stream);
    return raises(ErrorKind::Runtime, "unfinished work", [&] { stream.synchronize(); }) &&
           integers_of(buffer) == Integers{0, 1};
  }));
}

const std::vector<Device> kDevices = register_and_list_devices();
INSTANTIATE_TEST_SUITE_P(Devices, Conformance, testing::ValuesIn(kDevices), [](const auto& info) {
  return format("{}{}", info.param.kind(), info.param.index());
});

}  // namespace

}  // namespace wootz
