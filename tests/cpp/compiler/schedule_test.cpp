// How work is cut up: over threads, into joined launches, and by the autotuner.
#include <gtest/gtest.h>

#include "compiler/autotune.h"
#include "compiler/run_graph.h"
#include "passes/pack_operands.h"
#include "schedule/cpu/templates.h"

namespace wootz {
namespace {

class Schedules : public testing::Test, public GraphBuilder {
 protected:
  Value x(const Shape& shape) { return input("x", DType::Float32, shape); }
  Value attend(int64_t heads, int64_t length) {
    const Shape shape{heads, length, 64};
    return attention(x(shape), x(shape), x(shape), nullptr, {.scale = 0.125});
  }
  Value depthwise(int64_t channels, int64_t side) {
    return convolution(permute(x({1, side, side, channels}), {0, 3, 1, 2}),
                       permute(x({1, 3, 3, channels}), {3, 0, 1, 2}),
                       {{1, 1}, {1, 1}, {1, 1}, {1, 1}, channels});
  }

  /// Of the result's last nest. `packed_` holds the values that it refers to.
  BoundNest nest_of(Value result) {
    graph().outputs = {{"y", result}};
    packed_ = pack_operands(graph());
    return fuse(packed_, {}).at(packed_.outputs[0].value->id).back();
  }

  /// The share of the time that each of `threads` is busy, if tasks take equal times.
  double efficiency(Value result, const char* target, int64_t threads) {
    const KernelCode code = cpu_kernel(nest_of(result).nest, Target::parse(target).cpu());
    const int64_t tasks = code.tasks.offset();
    const int64_t used = std::clamp<int64_t>(tasks / code.grain().offset(), 1, threads);
    return static_cast<double>(tasks) /
           static_cast<double>(ceil_div(tasks, used).offset() * threads);
  }

  std::vector<bool> joins(const Values& results, const CompileOptions& options = {}) {
    for (Value result : results) graph().outputs.push_back({"y", result});
    std::vector<bool> joined;
    for (const Step& step : compile(finish(), options).steps) {
      if (const auto* launch = std::get_if<step::Launch>(&step.action))
        joined.push_back(launch->joins_previous);
    }
    return joined;
  }

 private:
  Graph packed_;
};

TEST_F(Schedules, LargeWorkFillsSixtyFourThreads) {
  for (const char* target : {"x86-64-v3", "x86-64-v4"}) {
    for (Value result :
         {matmul(x({128, 768}), x({768, 768})), matmul(x({197, 3072}), x({3072, 768})),
          matmul(x({3136, 64}), x({64, 256})), matmul(x({49, 512}), x({512, 2048})),
          attend(6, 1500), attend(12, 512), depthwise(96, 112),
          pointwise(ScalarOp::Exp, {x({1 << 22})}), reduce(ReduceOp::Sum, x({4096, 1024}), {1})}) {
      EXPECT_GE(efficiency(result, target, 64), 0.75) << target << ": " << to_string(*result);
    }
  }
}

TEST_F(Schedules, SmallWorkStaysOnOneThread) {
  for (Value result : {matmul(x({1, 64}), x({64, 64})), matmul(x({8, 32}), x({32, 32})),
                       attend(2, 8), pointwise(ScalarOp::Neg, {x({8192})})}) {
    EXPECT_EQ(efficiency(result, "x86-64-v3", 2), 0.5) << to_string(*result);
  }
}

TEST_F(Schedules, OnlyIndependentLaunchesJoin) {
  Value first = pointwise(ScalarOp::Exp, {x({8, 8})});
  Value second = pointwise(ScalarOp::Exp, {x({9})});
  Value dependent = pointwise(ScalarOp::Add, {first, transpose(first, 0, 1)});
  EXPECT_EQ(joins({first, second, dependent}), (std::vector{false, true, false}));
}

TEST_F(Schedules, ThePartsOfAConcatenationJoin) {
  EXPECT_EQ(joins({concat({pointwise(ScalarOp::Exp, {x({4, 8})}), x({4, 3})}, 1)}),
            (std::vector{false, true}));
}

TEST_F(Schedules, EveryCandidateOfTheAutotunerGivesTheSameAnswers) {
  for (Value result : {matmul(x({301, 1100}), x({1100, 70})), attend(1, 700), depthwise(20, 30)}) {
    const Search search = search_tunings(nest_of(result), Target::host(), Device::cpu(), 2);
    EXPECT_GE(search.candidates, 3) << to_string(*result);
    EXPECT_EQ(search.wrong, 0) << to_string(*result);
  }
}

}  // namespace
}  // namespace wootz
