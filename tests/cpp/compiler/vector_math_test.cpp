// The error bounds that docs/architecture.md states, against the C library in long double.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <random>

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

/// Those of `sample_floats`, with random low bits, and some of each binade.
std::vector<double> sample_doubles() {
  std::mt19937_64 random;  // NOLINT(cert-msc51-cpp): the test must repeat
  std::vector<double> values;
  const std::vector<float> floats = sample_floats();
  for (size_t i = 0; i < floats.size(); i += 16) {
    values.push_back(floats[i] * (1 + static_cast<double>(random() >> 11) * 0x1p-76));
    if (i % 64 == 0) values.push_back(std::bit_cast<double>(random()));
  }
  values.insert(values.end(), floats.end() - 100, floats.end());
  for (const double x :
       {26.6, 27.2, 708.5, 709.78, 709.79, 710.4, 710.5, 745.1, 745.2, 1e9, 5e-324}) {
    values.insert(values.end(), {x, -x});
  }
  return values;
}

/// In units of the last place of `exact`. Infinite if a NaN, an infinity or a zero's sign is wrong.
template <class T>
double error_in_ulps(T actual, long double exact) {
  using Limits = std::numeric_limits<T>;
  const auto rounded = static_cast<T>(exact);
  const double wrong = std::numeric_limits<double>::infinity();
  if (std::isnan(rounded) || std::isnan(actual))
    return std::isnan(rounded) == std::isnan(actual) ? 0 : wrong;
  if (std::signbit(rounded) != std::signbit(actual)) return wrong;
  if (std::isinf(rounded)) return rounded == actual ? 0 : wrong;
  const int place = std::max(std::ilogb(rounded), Limits::min_exponent - 1) - Limits::digits + 1;
  return static_cast<double>(std::ldexp(std::abs(actual - exact), -place));
}

/// What an argument's result is measured against. Float32 needs no more than double, which is fast.
template <class T>
using Wider = std::conditional_t<std::is_same_v<T, float>, double, long double>;

/// `exact` takes the number of an element of the `operands`.
template <class T>
void expect_each_within(double bound, const std::vector<std::vector<T>>& operands,
                        const std::function<Value(GraphBuilder&, const Values&)>& build,
                        const std::function<Wider<T>(size_t)>& exact) {
  const DType dtype = std::is_same_v<T, float> ? DType::Float32 : DType::Float64;
  std::vector<Wider<T>> expected(operands[0].size());
  for (size_t i = 0; i < expected.size(); ++i) expected[i] = exact(i);
  for (const Target& target : test_targets()) {
    GraphBuilder b;
    Values inputs;
    std::vector<Buffer> buffers;
    for (const std::vector<T>& values : operands) {
      inputs.push_back(b.input(format("x{}", inputs.size()), dtype, {std::ssize(values)}));
      buffers.push_back(buffer_of(dtype, values));
    }
    const Buffer output = run_graph(b, build(b, inputs), buffers, target);
    const std::span<T> results = elements<T>(output);
    std::pair<double, size_t> worst{0, 0};
    for (size_t i = 0; i < expected.size(); ++i) {
      if (results[i] == static_cast<T>(expected[i]) && results[i] != 0 && bound >= 0.5) continue;
      worst = std::max(worst, {error_in_ulps(results[i], expected[i]), i});
    }
    EXPECT_LE(worst.first, bound) << "at " << operands[0][worst.second] << " and "
                                  << operands.back()[worst.second] << " in " << to_string(dtype)
                                  << " on " << to_string(target);
  }
}

void expect_within(double bound, const std::vector<float>& values,
                   const std::function<Value(GraphBuilder&, Value)>& build,
                   double (*exact)(double)) {
  expect_each_within<float>(
      bound, {values}, [&](GraphBuilder& b, const Values& x) { return build(b, x[0]); },
      [&](size_t i) { return exact(values[i]); });
}

auto applying(ScalarOp op) {
  return [op](GraphBuilder& b, const Values& x) { return b.pointwise(op, x); };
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

/// Below zero the error is held beside 1, since the result passes through zero again and again.
template <class T>
void expect_lgamma_within(double bound, std::vector<T> values) {
  std::vector<T> negative;
  std::ranges::copy_if(values, std::back_inserter(negative), [](T x) { return x < 0; });
  std::erase_if(values, [](T x) { return x < 0; });
  const auto exact = [](T x) { return std::lgamma(static_cast<Wider<T>>(x)); };
  expect_each_within<T>(bound, {values}, applying(ScalarOp::Lgamma),
                        [&](size_t i) { return exact(values[i]); });
  const auto beside_one = [](GraphBuilder& b, const Values& x) {
    Value size = b.pointwise(ScalarOp::Abs, {b.pointwise(ScalarOp::Lgamma, x)});
    return b.pointwise(ScalarOp::Add, {size, b.full_like(size, 1)});
  };
  expect_each_within<T>(3 * bound, {negative}, beside_one,
                        [&](size_t i) { return std::abs(exact(negative[i])) + 1; });
}

TEST(Lgamma, StaysWithinItsBound) {
  expect_lgamma_within(8, sample_floats());
  expect_lgamma_within(8, sample_doubles());
}

struct Function {
  ScalarOp op;
  double (*narrow)(double);
  long double (*wide)(long double);
  double bound32;
  double bound64;
};

std::ostream& operator<<(std::ostream& out, const Function& function) {
  return out << to_string(function.op);
}

class VectorMath : public testing::TestWithParam<Function> {};

TEST_P(VectorMath, StaysWithinItsBound) {
  const Function& function = GetParam();
  const std::vector<float> floats = sample_floats();
  expect_each_within<float>(function.bound32, {floats}, applying(function.op),
                            [&](size_t i) { return function.narrow(floats[i]); });
  const std::vector<double> doubles = sample_doubles();
  expect_each_within<double>(function.bound64, {doubles}, applying(function.op),
                             [&](size_t i) { return function.wide(doubles[i]); });
}

constexpr Function kFunctions[] = {
    {ScalarOp::Exp, std::exp, std::exp, 1.5, 1},
    {ScalarOp::Exp2, std::exp2, std::exp2, 1, 1},
    {ScalarOp::Expm1, std::expm1, std::expm1, 3, 3},
    {ScalarOp::Log, std::log, std::log, 1.5, 1},
    {ScalarOp::Log2, std::log2, std::log2, 1, 1},
    {ScalarOp::Log10, std::log10, std::log10, 2, 2},
    {ScalarOp::Log1p, std::log1p, std::log1p, 2, 2},
    {ScalarOp::Sin, std::sin, std::sin, 2.5, 2.5},
    {ScalarOp::Cos, std::cos, std::cos, 2.5, 2.5},
    {ScalarOp::Tan, std::tan, std::tan, 4, 4},
    {ScalarOp::Asin, std::asin, std::asin, 2.5, 2.5},
    {ScalarOp::Acos, std::acos, std::acos, 2, 2},
    {ScalarOp::Atan, std::atan, std::atan, 2, 2},
    {ScalarOp::Sinh, std::sinh, std::sinh, 2, 2},
    {ScalarOp::Cosh, std::cosh, std::cosh, 2, 2},
    {ScalarOp::Tanh, std::tanh, std::tanh, 8, 3},
    {ScalarOp::Asinh, std::asinh, std::asinh, 3, 3},
    {ScalarOp::Acosh, std::acosh, std::acosh, 3, 3},
    {ScalarOp::Atanh, std::atanh, std::atanh, 3, 3},
    {ScalarOp::Erf, std::erf, std::erf, 8, 2},
    {ScalarOp::Erfc, std::erfc, std::erfc, 4, 4},
    {ScalarOp::Floor, std::floor, std::floor, 0, 0},
    {ScalarOp::Ceil, std::ceil, std::ceil, 0, 0},
    {ScalarOp::Trunc, std::trunc, std::trunc, 0, 0},
    {ScalarOp::Round, std::nearbyint, std::nearbyint, 0, 0},
};

INSTANTIATE_TEST_SUITE_P(OfOneArgument, VectorMath, testing::ValuesIn(kFunctions),
                         [](const auto& test) { return to_string(test.param.op); });

template <class T>
class OfEitherWidth : public testing::Test {};
using Widths = testing::Types<float, double>;
TYPED_TEST_SUITE(OfEitherWidth, Widths);

/// All pairs of special values, and random ones whose powers span the whole range.
template <class T>
std::vector<std::vector<T>> sample_pairs() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> special;
  for (const T x :
       std::initializer_list<T>{0, Limits::denorm_min(), Limits::min(), 0.5, 1, 2, 2.5, 3, 8388609,
                                0x1p60, Limits::max(), Limits::infinity(), Limits::quiet_NaN()}) {
    special.insert(special.end(), {x, -x});
  }
  std::vector<std::vector<T>> pairs(2);
  const auto add = [&](double x, double y) {
    pairs[0].push_back(static_cast<T>(x));
    pairs[1].push_back(static_cast<T>(y));
  };
  for (const T x : special) {
    for (const T y : special) add(x, y);
  }
  std::mt19937_64 random;  // NOLINT(cert-msc51-cpp): the test must repeat
  std::uniform_real_distribution<double> unit(-1, 1);
  for (int i = 0; i < 30000; ++i) {
    const double logarithm = unit(random) * std::exp2(6 * unit(random));
    add(std::exp2(logarithm), 1.2 * Limits::max_exponent * unit(random) / logarithm);
    add(10 * unit(random), std::round(20 * unit(random)));
    const auto divisor = static_cast<T>(unit(random));
    add(divisor * std::round(std::exp2(30 + 30 * unit(random))), divisor);
  }
  return pairs;
}

TYPED_TEST(OfEitherWidth, FunctionsOfTwoArgumentsStayWithinTheirBounds) {
  using Wide = Wider<TypeParam>;
  const auto pairs = sample_pairs<TypeParam>();
  const auto expect = [&](ScalarOp op, Wide (*exact)(Wide, Wide), double bound) {
    SCOPED_TRACE(to_string(op));
    expect_each_within<TypeParam>(bound, pairs, applying(op),
                                  [&](size_t i) { return exact(pairs[0][i], pairs[1][i]); });
  };
  expect(ScalarOp::Pow, std::pow, 1.5);
  expect(ScalarOp::Atan2, std::atan2, 2.5);
  expect(ScalarOp::Rem, std::fmod, 0);
}

TYPED_TEST(OfEitherWidth, WholePowersAndTheirLogarithmsAreExact) {
  using T = TypeParam;
  std::vector<T> bases, exponents, powers;
  for (int base = 2; base < 300; ++base) {
    T power = 1;
    for (int exponent = 0; power < 1 / std::numeric_limits<T>::epsilon();
         ++exponent, power *= base) {
      bases.push_back(base);
      exponents.push_back(exponent);
      powers.push_back(power);
    }
  }
  expect_each_within<T>(0, {bases, exponents}, applying(ScalarOp::Pow),
                        [&](size_t i) { return powers[i]; });
  const auto of_base = [&](const std::vector<T>& all, T base) {
    return std::vector(all.begin() + (std::ranges::lower_bound(bases, base) - bases.begin()),
                       all.begin() + (std::ranges::upper_bound(bases, base) - bases.begin()));
  };
  const auto number = [](size_t i) { return static_cast<T>(i); };
  expect_each_within<T>(0, {of_base(powers, 2)}, applying(ScalarOp::Log2), number);
  expect_each_within<T>(0, {of_base(powers, 10)}, applying(ScalarOp::Log10), number);
  expect_each_within<T>(0, {of_base(exponents, 2)}, applying(ScalarOp::Exp2),
                        [&](size_t i) { return powers[i]; });
}

}  // namespace
}  // namespace wootz
