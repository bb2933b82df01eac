#include "execute/executable.h"

#include <array>
#include <cmath>
#include <cstdlib>
#include <thread>

#include "buffer_testing.h"
#include "execute/host_call.h"
#include "execute/programs.h"
#include "odd_float_mode.h"
#include "target/kernel_abi.h"

namespace {
thread_local int64_t heap_allocations = 0;
}

// The sanitizers bring their own `operator new`, so only a plain build counts.
#ifndef WOOTZ_SANITIZE
void* operator new(size_t bytes) {
  ++heap_allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
#endif

namespace wootz {
namespace {

Buffer call(const Executable& executable, const std::vector<Buffer>& inputs, int threads = 1,
            Buffer into = {}) {
  executable.run(inputs, {&into, executable.program().outputs.size()}, {.threads = threads});
  return into;
}

Integers tripled(int64_t count) {
  Integers values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = 3 * i;
  return values;
}

TEST(Executable, ServesEverySizeOnAnyNumberOfThreads) {
  const Executable sum(sum_program({size_symbol(0)}));
  for (const int64_t count : {0, 1, 2, 7, 100000}) {
    const Buffer x = counting({count});
    for (const int threads : {1, 2, 5}) {
      EXPECT_EQ(integers_of(call(sum, {x, x}, threads)), tripled(count));
    }
  }
}

TEST(Executable, SaysWhatIsWrongWithAnInput) {
  const Executable sum(sum_program({size_symbol(0, 8), 2 * size_symbol(1) + 1, 2}));
  const Buffer good = counting({4, 3, 2});
  const auto refuses = [&](const Buffer& a, const Buffer& b, ErrorKind kind, const char* text) {
    return raises(kind, text, [&] { call(sum, {a, b}); });
  };
  EXPECT_TRUE(refuses(good, Buffer(DType::Float32, {4, 3, 2}), ErrorKind::Type,
                      "input 'b' has dtype float32, but the model expects int64"));
  EXPECT_TRUE(refuses(counting({4}), good, ErrorKind::Value, "'a' has rank 1 (shape [4])"));
  EXPECT_TRUE(refuses(counting({4, 3, 5}), good, ErrorKind::Value, "axis 2 must be 2, not 5"));
  EXPECT_TRUE(refuses(counting({9, 3, 2}), good, ErrorKind::Value, "must be at most 8, not 9"));
  EXPECT_TRUE(refuses(counting({4, 4, 2}), good, ErrorKind::Value, "2*s1 + 1 for a whole number"));
  EXPECT_TRUE(refuses(good, counting({5, 3, 2}), ErrorKind::Value,
                      "must be 4 (s0 = 4 from axis 0 of input 'a'), not 5"));
  EXPECT_TRUE(raises(ErrorKind::Type, "takes 2 inputs, but got 1", [&] { call(sum, {good}); }));
  EXPECT_EQ(integers_of(call(sum, {good, good})), tripled(24));
}

TEST(Executable, SolvesASymbolAfterTheSizeThatUsesIt) {
  const Sym n = size_symbol(0);
  const Executable program(
      {.target = Target::host(),
       .symbol_count = 1,
       .inputs = {integer_spec("square", {n * n}), integer_spec("side", {n})}});
  call(program, {counting({9}), counting({3})});
  EXPECT_TRUE(raises(ErrorKind::Value, "must be 9",
                     [&] { call(program, {counting({8}), counting({3})}); }));
}

TEST(Executable, TakesInputsAndOutputsOfAnyStrides) {
  const Executable sum(sum_program({2, 3}));
  const Buffer transposed = counting({3, 2}).as_strided({2, 3}, {1, 2});
  const Buffer repeated = integer_buffer({10}).broadcast_to({2, 3});
  const Buffer wide = Buffer::zeros(DType::Int64, {2, 4});
  call(sum, {transposed, repeated}, 1, wide.slice(1, 2, 3, -1));
  EXPECT_EQ(integers_of(wide), (Integers{24, 22, 20, 0, 25, 23, 21, 0}));
}

TEST(Executable, ChecksAProvidedOutputAndLetsItBeAnInput) {
  const Executable sum(sum_program({4}));
  const Buffer x = counting({4});
  EXPECT_TRUE(raises(ErrorKind::Value, "output 'out' has shape [5]",
                     [&] { call(sum, {x, x}, 1, counting({5})); }));
  EXPECT_TRUE(raises(ErrorKind::Type, "has dtype int8",
                     [&] { call(sum, {x, x}, 1, Buffer(DType::Int8, {4})); }));
  call(sum, {x, x}, 1, x);
  EXPECT_EQ(integers_of(x), tripled(4));
}

TEST(Executable, WritesMutatedInputsOrRefuses) {
  const Executable increment({.target = Target::host(),
                              .inputs = {integer_spec("x", {3}, true), integer_spec("y", {3})},
                              .kernels = {test_kernel()},
                              .steps = {launch(kIncrement, {input(0)}, 3)}});
  const Buffer all = counting({6});
  const Buffer other = counting({3});
  call(increment, {all.slice(0, 0, 3, 2), other});
  call(increment, {all.slice(0, 3, 3), all.slice(0, 0, 3)});
  EXPECT_EQ(integers_of(all), (Integers{1, 1, 3, 4, 6, 6}));

  const auto refuses = [&](const Buffer& x, const char* text) {
    return raises(ErrorKind::Value, text, [&] { call(increment, {x, other}); });
  };
  EXPECT_TRUE(refuses(Buffer::wrap(other.data(), DType::Int64, {3}, {1}, nullptr),
                      "shares memory with input 'y'"));
  EXPECT_TRUE(
      refuses(Buffer::wrap(all.data(), DType::Int64, {3}, {1}, nullptr, true), "read-only"));
  EXPECT_TRUE(refuses(all.as_strided({3}, {0}), "whose elements share memory"));
}

TEST(Executable, RaisesTheFirstFaultAndWorksAfterwards) {
  const Sym n = size_symbol(0);
  const Executable gather(
      {.target = Target::host(),
       .symbol_count = 1,
       .inputs = {integer_spec("index", {n})},
       .outputs = {integer_spec("out", {n})},
       .weights = {integer_buffer({5, 6, 7})},
       .kernels = {test_kernel()},
       .steps = {allocate(output(0), n), launch(kGather, {output(0), weight(0), input(0)}, n, 3)}});
  const std::vector<Buffer> bad{counting({50000})};
  Buffer result;
  EXPECT_TRUE(raises(ErrorKind::Index, "index 3 is out of range for size 3",
                     [&] { gather.run(bad, {&result, 1}, {.threads = 3}); }));
  EXPECT_FALSE(result.defined());
  EXPECT_EQ(integers_of(call(gather, {integer_buffer({2, 0})})), (Integers{7, 5}));
}

TEST(Executable, BranchesLoopsAndSizesThatDependOnData) {
  // Gives `count` copies of the least odd number that is at least `count`.
  const Sym count = size_symbol(0);
  const Sym reached = size_symbol(1);
  const Sym bytes = size_symbol(2);
  const Step increment = launch(kIncrement, {output(0)}, count);
  const Executable program(
      {.target = Target::host(),
       .symbol_count = 3,
       .inputs = {integer_spec("count", {1})},
       .outputs = {integer_spec("out", {count})},
       .weights = {Buffer::zeros(DType::Int64, {8})},
       .kernels = {test_kernel()},
       .steps = {
           {step::ReadScalar{0, input(0)}},
           {step::Release{0}},
           {step::Check{less(count, 8), "the count must be below 8"}},
           {step::EvaluateSize{2, count * 8}},
           allocate(output(0), count),
           {step::Copy{output(0), weight(0), bytes}},
           {step::While{{{step::ReadScalar{1, output(0)}}}, less(reached, count), {increment}}},
           {step::If{mod(count, 2), {}, {increment}}}}});
  EXPECT_EQ(integers_of(call(program, {integer_buffer({3})})), (Integers{3, 3, 3}));
  EXPECT_EQ(integers_of(call(program, {integer_buffer({2})})), (Integers{3, 3}));
  EXPECT_TRUE(raises(ErrorKind::Value, "the count must be below 8 (s0 = 9)",
                     [&] { call(program, {integer_buffer({9})}); }));
}

TEST(Executable, WaitsForHostCallsEvenAfterAnError) {
  const Sym n = size_symbol(0);
  const TensorSpec spec = integer_spec("x", {n});
  const Executable program(
      {.target = Target::host(),
       .symbol_count = 1,
       .inputs = {spec},
       .outputs = {spec},
       .steps = {allocate(output(0), n),
                 {step::StartHostCall{"test::copy", {{input(0), spec}}, {{output(0), spec}}, 7}},
                 {step::Check{less(n, 3), "too long"}},
                 {step::WaitHostCall{7}}}});
  EXPECT_TRUE(
      raises(ErrorKind::NotImplemented, "'test::copy'", [&] { call(program, {counting({2})}); }));
  int waits = 0;
  register_operator({.name = "test::copy"}, [&](auto arguments, auto results) -> HostCallWait {
    return [&waits, from = arguments[0], to = results[0]] {
      to.inplace_copy_from(from);
      ++waits;
    };
  });
  EXPECT_EQ(integers_of(call(program, {counting({2})})), (Integers{0, 1}));
  EXPECT_TRUE(raises(ErrorKind::Value, "too long", [&] { call(program, {counting({3})}); }));
  EXPECT_EQ(waits, 2);
  register_operator({.name = "test::copy"}, nullptr);
}

double apply_math(MathFunction function, double a, double b) {
  const Executable program(
      {.target = Target::host(),
       .inputs = {integer_spec("a", {1}), integer_spec("b", {1})},
       .outputs = {integer_spec("out", {1})},
       .kernels = {test_kernel()},
       .steps = {allocate(output(0), 1), launch(kMath, {output(0), input(0), input(1)}, 1,
                                                static_cast<int64_t>(function))}});
  const auto boxed = [](double x) { return integer_buffer({std::bit_cast<int64_t>(x)}); };
  return std::bit_cast<double>(integers_of(call(program, {boxed(a), boxed(b)}))[0]);
}

TEST(Executable, KernelsReachTheMathTableInTheDefaultFloatMode) {
  EXPECT_DOUBLE_EQ(apply_math(MathFunction::Lgamma, 5, 0), std::log(24.0));
  EXPECT_EQ(apply_math(MathFunction::Fmod, 7, 4), 3);
  double tiny = 0;
  {
    const OddFloatMode mode;
    tiny = apply_math(MathFunction::Pow, 2, -1070);
    EXPECT_TRUE(mode.is_in_force());
  }
  EXPECT_EQ(tiny, 0x1p-1070);
}

TEST(Executable, TimesEachLaunch) {
  const Executable sum(sum_program({5}));
  const std::vector<Buffer> inputs(2, counting({5}));
  std::vector<LaunchTiming> timings;
  Buffer result;
  sum.run(inputs, {&result, 1}, {.timings = &timings});
  ASSERT_EQ(timings.size(), 3);
  EXPECT_EQ(timings[1].launch, &std::get<step::Launch>(sum.program().steps[3].action));
  EXPECT_EQ(timings[1].flops, 5);
}

TEST(Executable, ASteadyRunAllocatesNothing) {
  const Executable sum(sum_program({size_symbol(0)}));
  const std::vector<Buffer> inputs{counting({1000}), counting({2000}).slice(0, 0, 1000, 2)};
  Buffer result = counting({1000});
  sum.run(inputs, {&result, 1}, {.threads = 2});
  const int64_t blocks = Device::cpu().stats().allocations;
  const int64_t before = heap_allocations;
  for (int i = 0; i < 10; ++i) sum.run(inputs, {&result, 1}, {.threads = 2});
  EXPECT_EQ(heap_allocations, before);
  EXPECT_EQ(Device::cpu().stats().allocations, blocks);
}

TEST(Executable, ViewsOfChangingShapesAndJoinedLaunchesAllocateNothing) {
  const Sym n = size_symbol(0);
  const Executable twice({.target = Target::host(),
                          .symbol_count = 1,
                          .inputs = {integer_spec("x", {n})},
                          .outputs = {integer_spec("a", {n}), integer_spec("b", {n})},
                          .kernels = {test_kernel()},
                          .steps = {allocate(output(0), n), allocate(output(1), n),
                                    launch(kAdd, {output(0), input(0), input(0)}, n),
                                    joined(launch(kViaScratch, {output(1), input(0)}, n))}});
  const std::array buffers{counting({1000}), counting({1000}), Buffer::zeros(DType::Int64, {1000})};
  const auto run_on = [&](int64_t count) {
    std::array<TensorView, 3> views;
    for (size_t i = 0; i < 3; ++i) views[i] = {buffers[i].data(), DType::Int64, {&count, 1}};
    twice.run(std::span(views).first(1), std::span(views).last(2), {.threads = 2});
  };
  run_on(1000);
  const int64_t before = heap_allocations;
  for (int64_t count = 0; count < 1000; count += 7) run_on(count);
  EXPECT_EQ(heap_allocations, before);
  EXPECT_EQ(integers_of(buffers[1])[999], 1998);
  EXPECT_EQ(integers_of(buffers[2]), integers_of(buffers[0]));
}

TEST(Executable, AThousandShapesHoldAFewTimesTheLargest) {
  const Executable sum(sum_program({size_symbol(0)}));
  const Buffer x = counting({100000});
  Device::cpu().empty_cache();
  const int64_t before = Device::cpu().stats().driver_bytes;
  for (int64_t count = 100; count <= 100000; count += 100) {
    call(sum, {x.slice(0, 0, count), x.slice(0, 0, count)});
  }
  EXPECT_LT(Device::cpu().stats().driver_bytes - before, 5 * x.size_in_bytes());
}

TEST(Executable, ManyThreadsAndAForkedChildRunItAtOnce) {
  const Executable sum(sum_program({size_symbol(0)}));
  const auto is_right = [&](int64_t count) {
    const Buffer x = counting({count});
    return integers_of(call(sum, {x, x}, 3)) == tripled(count);
  };
  std::vector<std::jthread> callers;
  for (int64_t caller = 0; caller < 4; ++caller) {
    callers.emplace_back([&, caller] {
      for (int64_t i = 0; i < 200; ++i) ASSERT_TRUE(is_right(caller * 500 + i));
    });
  }
  if (kCanForkWithThreads) EXPECT_TRUE(holds_in_forked_child([&] { return is_right(5000); }));
}

TEST(Executable, RefusesAProgramThatNamesWhatItLacks) {
  const auto refuses = [](const Step& step, const char* text) {
    return raises(ErrorKind::Value, text, [&] {
      Executable({.target = Target::host(),
                  .kernels = {test_kernel()},
                  .steps = {{step::If{1, {step}, {}}}}});
    });
  };
  EXPECT_TRUE(refuses({step::Launch{.kernel = 1}}, "kernel 1 of 1"));
  EXPECT_TRUE(refuses(launch(kAdd, {weight(0)}, 1), "weight 0 of 0"));
  EXPECT_TRUE(refuses(launch(kAdd, {}, size_symbol(4)), "symbol 4 of 0"));
}

}  // namespace
}  // namespace wootz
