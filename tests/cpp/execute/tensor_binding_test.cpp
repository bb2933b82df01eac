// The caller's tensors: views that nothing has checked, and tensors that share memory.
#include <algorithm>
#include <array>
#include <random>

#include "buffer_testing.h"
#include "execute/executable.h"
#include "execute/programs.h"

namespace wootz {
namespace {

TEST(TensorViews, MalformedOnesAreRefusedByName) {
  const Executable sum(sum_program({size_symbol(0), 2}));
  const Buffer x = counting({3, 2});
  const Buffer result = counting({3, 2});
  const auto refuses = [&](const TensorView& b, const TensorView& out, const char* text) {
    return raises(ErrorKind::Value, text,
                  [&] { sum.run(std::array{view_of(x), b}, {&out, 1}, {}); });
  };
  const auto like_x = [&](SizeSpan shape, const int64_t* strides = nullptr) {
    return TensorView{x.data(), DType::Int64, shape, strides};
  };
  const TensorView out = view_of(result);
  const Sizes huge{INT64_MAX, INT64_MAX};
  EXPECT_TRUE(refuses({nullptr, DType::Int64, x.shape()}, out, "'b' has shape [3, 2] and a null"));
  EXPECT_TRUE(refuses(like_x(Sizes{INT64_MIN, 2}), out, "with a negative size"));
  EXPECT_TRUE(refuses(like_x(x.shape(), huge.data()), out, "input 'b': strides"));
  EXPECT_TRUE(refuses(view_of(x), like_x(huge), "output 'out': shape"));
  EXPECT_TRUE(refuses(view_of(x), like_x(Sizes(65, 1)), "output 'out' has 65 axes"));
  EXPECT_TRUE(refuses(view_of(x), {}, "output 'out' has shape [] and a null"));

  sum.run(std::array{like_x(x.shape()), like_x(x.shape(), Sizes{1, 3}.data())}, {&out, 1}, {});
  EXPECT_EQ(integers_of(result), (Integers{0, 7, 4, 11, 8, 15}));
}

TEST(TensorViews, ShapesAloneGiveTheSymbols) {
  const Executable sum(sum_program({size_symbol(0), 2 * size_symbol(1)}));
  const Sizes shape{3, 8};
  const TensorView x{nullptr, DType::Int64, shape};
  Integers symbols(2);
  sum.solve_symbols(std::array{x, x}, symbols);
  EXPECT_EQ(symbols, (Integers{3, 4}));
  EXPECT_TRUE(raises(ErrorKind::Type, "takes 2", [&] { sum.solve_symbols({&x, 1}, symbols); }));
}

/// Inputs 0 and 1 are incremented. Inputs 2 and 3 are copied to the outputs.
Program writes_and_reads() {
  Program program{.target = Target::host(), .symbol_count = 4, .kernels = {test_kernel()}};
  for (int i = 0; i < 4; ++i) {
    const Sym n = size_symbol(i);
    program.inputs.push_back(integer_spec(format("x{}", i), {n}, /*mutated=*/i < 2));
    if (i >= 2) {
      program.outputs.push_back(integer_spec(format("y{}", i), {n}));
      program.steps.push_back(allocate(output(i - 2), n));
    }
    program.steps.push_back(i < 2 ? launch(kIncrement, {input(i)}, n)
                                  : launch(kViaScratch, {output(i - 2), input(i)}, n));
  }
  return program;
}

TEST(SharedMemory, IsRefusedOrHarmlessAsAComparisonOfEachPairSays) {
  const Executable executable(writes_and_reads());
  int refusals = 0;
  for (unsigned seed = 0; seed < 3000; ++seed) {
    std::mt19937 random(seed);
    const Buffer memory = counting({32});
    std::array<Buffer, 6> tensors;
    std::array<int64_t, 6> starts{};
    for (size_t i = 0; i < 6; ++i) {
      starts[i] = static_cast<int64_t>(random() % 26);
      const auto size = i < 4 ? static_cast<int64_t>(random() % 7) : tensors[i - 2].num_elements();
      tensors[i] = memory.slice(0, starts[i], size);
    }
    bool conflict = tensors[4].may_overlap(tensors[5]);
    for (size_t written = 0; written < 2; ++written) {
      for (size_t other = written + 1; other < 4; ++other) {
        conflict = conflict || tensors[written].may_overlap(tensors[other]);
      }
    }
    const auto run = [&] {
      executable.run(std::span(tensors).first(4), std::span(tensors).last(2), {});
    };
    Integers expected = integers_of(memory);
    if (conflict) {
      ++refusals;
      ASSERT_TRUE(raises(ErrorKind::Value, " memory", run)) << "seed " << seed;
    } else {
      for (const size_t i : {0, 1, 4, 5}) {
        for (int64_t k = 0; k < tensors[i].num_elements(); ++k) {
          expected[starts[i] + k] = i < 2 ? starts[i] + k + 1 : starts[i - 2] + k;
        }
      }
      run();
    }
    ASSERT_EQ(integers_of(memory), expected) << "seed " << seed;
  }
  EXPECT_TRUE(refusals > 500 && refusals < 2500) << refusals;
}

}  // namespace
}  // namespace wootz
