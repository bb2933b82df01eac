// Programs made by hand, on a GPU that counts what it is asked to do.
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "buffer_testing.h"
#include "drivers/gate.h"
#include "drivers/registry.h"
#include "drivers/toy_gpu.h"
#include "execute/executable.h"
#include "execute/host_call.h"

namespace wootz {
namespace {

enum Operation : int64_t { kAdd, kGather, kToScratch, kFromScratch };
constexpr int kGroupSize = 4;

constexpr std::string_view kSource = R"(
typedef struct { int fault, unused; long value, limit; } Status;
kernel void WOOTZ_KERNEL(global long* out, long out_at, global long* a, long a_at, global long* b,
                         long b_at, long operation, long count, long limit, global long* scratch,
                         global Status* status, int first_fault) {
  const long i = get_global_id(0);
  if (i >= count) return;
  out += out_at / 8, a += a_at / 8, b += b_at / 8;
  if (operation == 0) out[i] = a[i] + b[i];
  if (operation == 2) scratch[i] = a[i];
  if (operation == 3) out[i] = scratch[count - 1 - i];
  if (operation != 1) return;
  if (b[i] >= 0 && b[i] < limit) {
    out[i] = a[b[i]];
  } else if (atomic_cmpxchg(&status->fault, 0, first_fault + 1) == 0) {
    status->value = b[i];
    status->limit = limit;
  }
})";

using enum Region::Kind;

Address at(Region::Kind kind, int index, const Sym& element = 0) {
  return {{kind, index}, element * 8};
}
Step allocate(const Address& address, const Sym& count) {
  return {step::Allocate{address.region, count * 8}};
}
TensorSpec spec(std::string name, const Shape& shape, bool mutated = false) {
  return {std::move(name), DType::Int64, shape, contiguous_strides(shape), mutated};
}
Kernel kernel_of(std::string_view source) {
  const auto bytes = std::as_bytes(std::span(source));
  return {"test", {bytes.begin(), bytes.end()}, kGroupSize};
}

Step launch(Operation operation, std::vector<Address> buffers, const Sym& count,
            const Sym& limit = 0, const std::string& table = "table") {
  step::Launch result{.buffers = std::move(buffers),
                      .scalars = {int64_t{operation}, count, limit},
                      .tasks = ceil_div(count, kGroupSize),
                      .scratch_bytes = operation >= kToScratch ? count * 8 : 0,
                      .flops = count};
  if (operation == kGather) result.faults = {{ErrorKind::Index, table + ": {value} of {limit}"}};
  return {std::move(result)};
}

const Sym kCount = Sym::symbol(0, {0, INT64_MAX}, 8);

Program program_of(std::vector<TensorSpec> inputs, Steps steps) {
  return {.target = Target::parse("opencl"),
          .symbol_count = 2,
          .segment_count = 1,
          .inputs = std::move(inputs),
          .outputs = {spec("out", {kCount})},
          .kernels = {kernel_of(kSource)},
          .steps = std::move(steps)};
}

/// out = reverse(a + b) + b, through the arena and the scratch.
Program sum_program() {
  const Address a = at(Input, 0), b = at(Input, 1), between = at(Arena, 0, 1), out = at(Output, 0);
  return program_of(
      {spec("a", {kCount}), spec("b", {kCount})},
      {allocate(between, kCount + 1), allocate(out, kCount), launch(kAdd, {out, a, b}, kCount),
       launch(kToScratch, {out, out, out}, kCount), launch(kFromScratch, {between, a, a}, kCount),
       launch(kAdd, {out, between, b}, kCount)});
}

/// out = second[first[indices]]
Program lookup_program() {
  const Address between = at(Arena, 0), out = at(Output, 0);
  Program program =
      program_of({spec("indices", {kCount})},
                 {allocate(between, kCount), allocate(out, kCount),
                  launch(kGather, {between, at(Weight, 0), at(Input, 0)}, kCount, 4, "first"),
                  launch(kGather, {out, at(Weight, 1), between}, kCount, 3, "second")});
  program.weights = {integer_buffer({2, 1, 0, 7}), integer_buffer({10, 20, 30})};
  return program;
}

Buffer call(const Executable& executable, const std::vector<Buffer>& inputs, Buffer output = {}) {
  executable.run(inputs, {&output, 1}, {});
  return output;
}

class GpuExecutable : public testing::Test {
 protected:
  void SetUp() override {
    const ProbeResult found = probe_devices("opencl");
    if (found.devices.empty()) GTEST_SKIP() << found.why_none;
    auto backend = std::make_unique<ToyGpu>(found.devices[0].backend());
    toy = backend.get();
    device = Device::open("toy", 0, std::move(backend));
  }

  Buffer on_device(const Integers& values) const { return integer_buffer(values).to(device); }

  ToyGpu* toy = nullptr;
  Device device = Device::cpu();
};

TEST_F(GpuExecutable, TakesTensorsFromEitherSideInAnyLayout) {
  const Executable sum(sum_program(), device);
  const auto forms = [&](const Device& place, const Integers& values) {
    const Buffer wide = counting({10}).to(place);
    std::vector<Buffer> all = {wide.copy().slice(0, 2, 5), wide.copy().slice(0, 9, 5, -2),
                               Buffer(DType::UInt8, {41}, place).reinterpret(1, DType::Int64, {5}),
                               Buffer(DType::Int64, {5}, device, /*pinned=*/true)};
    for (const Buffer& each : all) each.inplace_copy_from(integer_buffer(values));
    return all;
  };
  const Integers expected = {65, 64, 63, 62, 61};
  for (const Device& first : {Device::cpu(), device}) {
    for (const Device& second : {Device::cpu(), device}) {
      const std::vector<Buffer> a = forms(first, {1, 2, 3, 4, 5});
      const std::vector<Buffer> b = forms(second, {10, 20, 30, 40, 50});
      for (size_t i = 0; i < a.size(); ++i) {
        const Buffer result = call(sum, {a[i], b[i]});
        EXPECT_EQ(result.in_host_memory(), a[i].in_host_memory());
        EXPECT_EQ(integers_of(result), expected);
        const Buffer provided = forms(second, {0, 0, 0, 0, 0})[i];
        call(sum, {a[i], b[i]}, provided);
        EXPECT_EQ(integers_of(provided), expected);
        EXPECT_EQ(integers_of(call(sum, {a[i], b[i]}, b[i])), expected);
      }
    }
  }
}

TEST_F(GpuExecutable, LaunchesNothingForEmptyTensors) {
  const Executable sum(sum_program(), device);
  EXPECT_EQ(call(sum, {counting({0}), counting({0})}).shape(), Sizes{0});
  EXPECT_EQ(call(sum, {on_device({}), on_device({})}).device(), device);
  device.synchronize();
  EXPECT_EQ(toy->counts.launches, 0);
}

TEST_F(GpuExecutable, QueuesCallsInOneArenaWithoutWaitingOrTouchingTheHost) {
  const Executable sum(sum_program(), device);
  const Buffer a = on_device({1, 2}), b = on_device({10, 20}), out = on_device({0, 0});
  call(sum, {a, b}, out);
  device.synchronize();
  const int64_t allocations = device.stats().allocations;
  const int transfers = toy->counts.writes + toy->counts.reads;
  {
    const Gate gate(device.default_stream());
    for (int i = 0; i < 100; ++i) call(sum, {a, b}, out);
  }
  device.synchronize();
  EXPECT_EQ(device.stats().allocations, allocations);
  EXPECT_EQ(toy->counts.writes + toy->counts.reads, transfers);
  EXPECT_EQ(integers_of(out), (Integers{32, 31}));
}

TEST_F(GpuExecutable, ACallThatDoesNotWaitIsDoneWithHostMemoryAndOutlivesTheExecutable) {
  const Buffer a = on_device({1, 2}), b = integer_buffer({10, 20});
  Gate gate(device.default_stream());
  const Buffer out = call(Executable(sum_program(), device), {a, b});
  b.inplace_copy_from(integer_buffer({0, 0}));
  gate.open();
  EXPECT_EQ(integers_of(out), (Integers{32, 31}));
}

TEST_F(GpuExecutable, ABusyStreamHoldsUpNoOther) {
  const Executable sum(sum_program(), device);
  const Buffer a = on_device({1, 2}), b = on_device({10, 20});
  Gate gate(device.default_stream());
  const Buffer held = call(sum, {a, b});
  {
    const StreamScope other{Stream(device)};
    EXPECT_EQ(integers_of(call(sum, {b, a})), (Integers{23, 13}));
  }
  gate.open();
  EXPECT_EQ(integers_of(held), (Integers{32, 31}));
}

TEST_F(GpuExecutable, RaisesAFaultOnceAndGoesOn) {
  const Executable lookup(lookup_program(), device);
  for (int round = 0; round < 3; ++round) {  // issued, recorded and replayed
    EXPECT_TRUE(raises(ErrorKind::Index, "first: -1 of 4",
                       [&] { call(lookup, {integer_buffer({0, -1})}); }));
    EXPECT_TRUE(raises(ErrorKind::Index, "second: 7 of 3",
                       [&] { call(lookup, {integer_buffer({3, 0})}); }));
    EXPECT_EQ(integers_of(call(lookup, {integer_buffer({0, 2})})), (Integers{30, 10}));
  }
  EXPECT_GT(toy->counts.replays, 0);
  const Buffer good = on_device({1});
  const Buffer late = call(lookup, {on_device({9})});
  const Buffer after = call(lookup, {good});
  EXPECT_TRUE(raises(ErrorKind::Index, "first: 9 of 4", [&] { late.synchronize(); }));
  device.synchronize();
  EXPECT_EQ(integers_of(after), Integers{20});
}

TEST_F(GpuExecutable, EachThreadGetsItsOwnAnswersAndFaults) {
  const Executable lookup(lookup_program(), device);
  std::vector<std::jthread> threads;
  for (int64_t index = 0; index < 4; ++index) {
    threads.emplace_back([&, index] {
      const Buffer indices = integer_buffer(Integers(index + 1, index));
      for (int round = 0; round < 50; ++round) {
        if (index == 3) {
          EXPECT_TRUE(raises(ErrorKind::Index, "second", [&] { call(lookup, {indices}); }));
        } else {
          EXPECT_EQ(integers_of(call(lookup, {indices})), Integers(index + 1, 30 - 10 * index));
        }
      }
    });
  }
}

TEST_F(GpuExecutable, ReplaysOnlyWhatHasTheSameSizesAndAddresses) {
  const Executable sum(sum_program(), device);
  const auto check = [&](int64_t count, int64_t value) {
    const Buffer a = integer_buffer(Integers(count, value));
    EXPECT_EQ(integers_of(call(sum, {a, a})), Integers(count, 3 * value));
  };
  for (int64_t value = 0; value < 10; ++value) check(50, value);
  EXPECT_EQ(toy->counts.recordings, 1);
  EXPECT_EQ(toy->counts.replays, 9);
  EXPECT_EQ(toy->counts.launches, 2 * 4);

  const std::vector<Buffer> inputs = {on_device({1}), on_device({2})};
  const Buffer out = on_device({0});
  for (int round = 0; round < 8; ++round) {
    const Buffer& a = inputs[round % 2];
    EXPECT_EQ(integers_of(call(sum, {a, a}, out)), Integers{3 + 3 * (round % 2)});
  }
  EXPECT_EQ(toy->counts.recordings, 3);

  for (int64_t step = 2; step < 80; ++step) check(step / 2, step);
  EXPECT_EQ(toy->counts.recordings, 3 + 39);
  EXPECT_LE(toy->counts.live_recordings, 16);
  EXPECT_EQ(toy->counts.builds, 1);
}

TEST_F(GpuExecutable, LoopsOnAValueThatItReadsAndWritesToAnInput) {
  const Address x = at(Input, 0), out = at(Output, 0);
  const Sym first = Sym::symbol(1, {0, INT64_MAX}, 1);
  const Executable doubling(program_of({spec("x", {kCount}, /*mutated=*/true)},
                                       {allocate(out, kCount),
                                        {step::While{{{step::ReadScalar{1, x}}},
                                                     max(100 - first, 0),
                                                     {launch(kAdd, {x, x, x}, kCount)}}},
                                        {step::Copy{out, x, kCount * 8}},
                                        {step::Copy{at(Output, 0, 1), out, (kCount - 1) * 8}},
                                        {step::Check{first - 100, "it is round"}}}),
                            device);
  for (const Device& place : {Device::cpu(), device}) {
    const Buffer wide = integer_buffer({3, 7, 1, 7, 2}).to(place);
    EXPECT_EQ(integers_of(call(doubling, {wide.slice(0, 0, 3, 2)})), (Integers{192, 192, 64}));
    EXPECT_EQ(integers_of(wide), (Integers{192, 7, 64, 7, 128}));
  }
  EXPECT_TRUE(raises(ErrorKind::Value, "it is round", [&] { call(doubling, {on_device({25})}); }));
}

TEST_F(GpuExecutable, CallsTheHostWithCopies) {
  register_operator({.name = "negate"},
                    [](std::span<const Buffer> in, std::span<const Buffer> out) {
                      EXPECT_TRUE(in[0].in_host_memory() && out[0].in_host_memory());
                      return [from = in[0], to = out[0]] {
                        Integers values = integers_of(from);
                        for (int64_t& value : values) value = -value;
                        to.inplace_copy_from(integer_buffer(values));
                      };
                    });
  const Address x = at(Input, 0), between = at(Arena, 0), out = at(Output, 0);
  const Executable negating(
      program_of({spec("x", {kCount})},
                 {allocate(between, kCount),
                  allocate(out, kCount),
                  launch(kAdd, {out, x, x}, kCount),
                  {step::StartHostCall{
                      "negate", {{out, spec("", {kCount})}}, {{between, spec("", {kCount})}}}},
                  {step::WaitHostCall{}},
                  launch(kAdd, {out, between, x}, kCount)}),
      device);
  EXPECT_EQ(integers_of(call(negating, {on_device({1, 5})})), (Integers{-1, -5}));
}

TEST_F(GpuExecutable, UploadsSharedWeightsOnceAndTimesEachLaunch) {
  const Program program = lookup_program();
  const Executable one(program, device);
  const Executable other(program, device);
  EXPECT_EQ(toy->counts.writes, 2);
  std::vector<LaunchTiming> timings;
  Buffer out;
  other.run(std::vector{on_device({0, 1, 2})}, {&out, 1}, {.timings = &timings});
  ASSERT_EQ(timings.size(), 2);
  EXPECT_EQ(timings[1].flops, 3);
  EXPECT_EQ(integers_of(out), (Integers{30, 20, 10}));
}

TEST_F(GpuExecutable, RefusesBadTensors) {
  Program program = sum_program();
  program.inputs[0].mutated = true;
  const Executable sum(program, device);
  const Buffer wide = on_device({1, 2, 3, 4});
  const auto refuses = [&](const Buffer& b, std::string_view text) {
    return raises(ErrorKind::Value, text, [&] { call(sum, {wide.slice(0, 0, 2), b}); });
  };
  EXPECT_TRUE(refuses(wide.slice(0, 1, 2), "shares memory with input"));
  EXPECT_TRUE(refuses(counting({2}).to(find_device("opencl")), "is on opencl:0, but the model"));
  EXPECT_TRUE(refuses(wide, "axis 0 must be 2"));
  EXPECT_EQ(integers_of(call(sum, {wide.slice(0, 0, 2), wide.slice(0, 2, 2)})), (Integers{9, 8}));
}

TEST_F(GpuExecutable, RefusesWhatTheDeviceCannotRun) {
  Program program = sum_program();
  const auto refuses = [&](ErrorKind kind, std::string_view text) {
    return raises(kind, text, [&] { const Executable loaded(program, device); });
  };
  EXPECT_TRUE(raises(ErrorKind::Value, "choose the device 'opencl'",
                     [&] { const Executable loaded(program); }));
  toy->most_threads = 2;
  EXPECT_TRUE(refuses(ErrorKind::Runtime, "'test' needs groups of 4 threads"));
  toy->target.float64 = false;
  program.kernels = {kernel_of("double x;")};
  EXPECT_TRUE(refuses(ErrorKind::NotImplemented, "has no float64"));
  program.kernels = {kernel_of("")};
  EXPECT_TRUE(refuses(ErrorKind::Value, "has no entry point"));
  program.kernels[0].group_size = 0;
  EXPECT_TRUE(refuses(ErrorKind::Value, "has groups of 0 threads"));
  toy->target.max_group_size = 128;
  EXPECT_TRUE(refuses(ErrorKind::Value, "256 threads in a group, and the device has 128"));
  program.target = Target::host();
  EXPECT_TRUE(refuses(ErrorKind::Value, "the code is for a CPU"));
}

TEST_F(GpuExecutable, CachesBinariesByTheDriversVersion) {
  const std::filesystem::path folder = format("{}gpu_cache_{}", testing::TempDir(), getpid());
  setenv("WOOTZ_CACHE_DIR", folder.c_str(), 1);
  const auto builds_after_a_run = [&] {
    const Buffer a = counting({2});
    EXPECT_EQ(integers_of(call(Executable(sum_program(), device), {a, a})), (Integers{2, 1}));
    return toy->counts.builds.load();
  };
  toy->version = "1";
  EXPECT_EQ(builds_after_a_run(), 1);
  EXPECT_EQ(builds_after_a_run(), 1);
  EXPECT_EQ(toy->counts.loads, 1);
  toy->version = "2";
  EXPECT_EQ(builds_after_a_run(), 2);
  toy->refuses_binaries = true;
  EXPECT_EQ(builds_after_a_run(), 3);
  unsetenv("WOOTZ_CACHE_DIR");
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace wootz
