// The error bounds that docs/architecture.md states, against the C library in float64.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <functional>
#include <limits>

#include "compiler/run_graph.h"

namespace wootz {
namespace {

/// Every 4,099th float, which covers each binade, and the values where functions change regime.
std::vector<float> sample_floats() {
  std::vector<float> values;
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 4099) {
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  for (const float x : {0.F, 0.5F, 1.F, 1.5F, 2.5F, 4.F, 9.24F, 87.3F, 88.72F, 88.73F, 103.9F,
                        104.F, 1e5F, 1.5707964F, 3.1415927F, 8388607.5F, 1e-45F, 3.4e38F,
                        std::numeric_limits<float>::infinity()}) {
    values.insert(values.end(), {x, -x, std::nextafter(x, 0.F), -std::nextafter(x, 0.F)});
  }
  return values;
}

/// In units of the last place of `exact`. Infinite if a NaN, an infinity or a zero's sign is wrong.
double error_in_ulps(float actual, double exact) {
  const auto rounded = static_cast<float>(exact);
  const double wrong = std::numeric_limits<double>::infinity();
  if (std::isnan(rounded) || std::isnan(actual))
    return std::isnan(rounded) == std::isnan(actual) ? 0 : wrong;
  if (std::signbit(rounded) != std::signbit(actual)) return wrong;
  if (std::isinf(rounded)) return rounded == actual ? 0 : wrong;
  return std::abs(actual - exact) / std::ldexp(1.0, std::max(std::ilogb(rounded), -126) - 23);
}

void expect_within(double bound, const std::vector<float>& values,
                   const std::function<Value(GraphBuilder&, Value)>& build,
                   double (*exact)(double)) {
  for (const Target& target : test_targets()) {
    GraphBuilder b;
    Value x = b.input("x", DType::Float32, {static_cast<int64_t>(values.size())});
    const Buffer output = run_graph(b, build(b, x), {buffer_of(DType::Float32, values)}, target);
    const std::span<float> results = elements<float>(output);
    std::pair<double, float> worst{0, 0};
    for (size_t i = 0; i < values.size(); ++i) {
      const double error = error_in_ulps(results[i], exact(values[i]));
      if (error > worst.first) worst = {error, values[i]};
    }
    EXPECT_LE(worst.first, bound) << "at " << worst.second << " on " << to_string(target);
  }
}

TEST(CheaperExp, OfASigmoidIsAsExact) {
  const auto build = [](GraphBuilder& b, Value x) {
    return b.pointwise(ScalarOp::Add,
                       {b.full(x->dtype, x->shape, 1.0), b.pointwise(ScalarOp::Exp, {x})});
  };
  expect_within(1.5, sample_floats(), build, [](double x) { return 1 + std::exp(x); });
}

TEST(CheaperExp, OfASoftmaxIsAsExact) {
  // Few enough to be one row of one kernel, and down through the subnormal results.
  std::vector<float> values{-std::numeric_limits<float>::infinity(), -3e38F};
  for (int i = 0; i < 4000; ++i) values.push_back(-0.0271F * static_cast<float>(i));
  const auto build = [](GraphBuilder& b, Value x) {
    Value largest = b.broadcast(b.reduce(ReduceOp::Max, x, {0}), x->shape);
    return b.pointwise(ScalarOp::Exp, {b.pointwise(ScalarOp::Sub, {x, largest})});
  };
  expect_within(1.5, values, build, std::exp);
}

TEST(Saturation, IsExact) {
  std::vector<float> values = sample_floats();
  std::erase_if(values, [](float x) { return !(std::abs(x) >= 9.24F); });
  for (const ScalarOp op : {ScalarOp::Tanh, ScalarOp::Erf}) {
    expect_within(
        0, values, [&](GraphBuilder& b, Value x) { return b.pointwise(op, {x}); },
        [](double x) { return std::copysign(1.0, x); });
  }
}

struct Function {
  ScalarOp op;
  double (*exact)(double);
  double bound;
};

std::ostream& operator<<(std::ostream& out, const Function& function) {
  return out << to_string(function.op);
}

class VectorMath : public testing::TestWithParam<Function> {};

TEST_P(VectorMath, StaysWithinItsBound) {
  const auto build = [](GraphBuilder& b, Value x) { return b.pointwise(GetParam().op, {x}); };
  expect_within(GetParam().bound, sample_floats(), build, GetParam().exact);
}

INSTANTIATE_TEST_SUITE_P(
    Float32, VectorMath,
    testing::Values(
        Function{ScalarOp::Exp, std::exp, 1.5}, Function{ScalarOp::Expm1, std::expm1, 3},
        Function{ScalarOp::Log, std::log, 1.5}, Function{ScalarOp::Log1p, std::log1p, 2},
        Function{ScalarOp::Sin, std::sin, 2.5}, Function{ScalarOp::Cos, std::cos, 2.5},
        Function{ScalarOp::Tanh, std::tanh, 8}, Function{ScalarOp::Erf, std::erf, 8},
        Function{ScalarOp::Atan, std::atan, 0.501}, Function{ScalarOp::Floor, std::floor, 0},
        Function{ScalarOp::Ceil, std::ceil, 0}, Function{ScalarOp::Trunc, std::trunc, 0},
        Function{ScalarOp::Round, std::nearbyint, 0}),
    [](const auto& test) { return to_string(test.param.op); });

}  // namespace
}  // namespace wootz
