// Distributions whose parameters are tensors, and that have no closed inverse. They are drawn in
// float64.
#include <limits>

#include "aten/call.h"
#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/philox.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

using enum DType;

/// Below this mean a count is found by adding up its probabilities, of which the first 64 hold all
/// but 1e-29.
constexpr double kSmallMean = 10;
constexpr int kSmallCounts = 64;
/// A rejection method makes all its attempts at once. It accepts at least 7 in 10, so that these
/// leave less than one element in 1e12 without.
constexpr int kAttempts = 24;

Tensor log_factorial(Tensor n) { return apply(ScalarOp::Lgamma, n + 1); }

Shape with_last(Tensor x, int count) {
  Shape shape = x.shape();
  shape.back() = count;
  return shape;
}

/// A draw for each attempt at each of `parameter`, whose last axis has size 1.
Tensor attempts(Tensor parameter) {
  return open_uniform(parameter.graph(), with_last(parameter, kAttempts), Float64);
}

Tensor first_accepted(Tensor candidates, Tensor is_accepted) {
  const Tensor first = is_accepted.to(Int32).reduce(ReduceOp::ArgMax, {candidates.rank() - 1});
  return take_elements(candidates, -1, first);
}

/// `log_probability` has a last axis of the counts from 0.
Tensor count_by_inversion(Tensor log_probability) {
  const Tensor draw = unit_uniform(log_probability.graph(), with_last(log_probability, 1), Float64);
  const Tensor passed = scan(ReduceOp::Sum, exp(log_probability), -1) <= draw;
  return passed.to(Float64).sum({passed.rank() - 1});
}

Tensor small_counts(Tensor like) { return arange(like.graph(), kSmallCounts).to(Float64); }

Tensor times_log(Tensor factor, Tensor x) { return where(factor == 0, 0, factor * log(x)); }

/// Hörmann, "The transformed rejection method for generating Poisson random variables" (1993).
Tensor poisson(Tensor x) {
  check_everywhere(x >= 0, "the rate must not be negative");
  const Tensor rate = x.to(Float64).unsqueeze(-1);
  const auto log_probability = [&](Tensor k) {
    return times_log(k, rate) - rate - log_factorial(k);
  };
  const Tensor b = 0.931 + 2.53 * sqrt(rate);
  const Tensor a = 0.02483 * b - 0.059;
  const Tensor u = attempts(rate) - 0.5;
  const Tensor margin = 0.5 - abs(u);
  const Tensor k = floor((2 * a / margin + b) * u + rate + 0.43);
  const Tensor height =
      attempts(rate) * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b);
  const Tensor large = first_accepted(k, (k >= 0) & (log(height) <= log_probability(k)));
  const Tensor small = count_by_inversion(log_probability(small_counts(x)));
  return where(rate < kSmallMean, small, large).select(-1, 0).to(x.dtype());
}

/// Hörmann, "The generation of binomial random variates" (1993). It counts the rarer outcome.
Tensor binomial(Tensor trials, Tensor probability) {
  const Shape shape = broadcast_shapes({trials, probability});
  const Tensor n = maximum(trials.to(Float64), 0).broadcast_to(shape).unsqueeze(-1);
  const Tensor given = clamp(probability.to(Float64), 0, 1).broadcast_to(shape).unsqueeze(-1);
  const Tensor p = minimum(given, 1 - given);
  const auto log_probability = [&](Tensor k) {
    return where(k > n, -kInfinity,
                 log_factorial(n) - log_factorial(k) - log_factorial(n - k) + times_log(k, p) +
                     (n - k) * log1p(-p));
  };
  const Tensor deviation = sqrt(n * p * (1 - p));
  const Tensor b = 1.15 + 2.53 * deviation;
  const Tensor a = 0.0248 * b + 0.01 * p - 0.0873;
  const Tensor u = attempts(n) - 0.5;
  const Tensor margin = 0.5 - abs(u);
  const Tensor k = floor((2 * a / margin + b) * u + n * p + 0.5);
  const Tensor height = attempts(n) * (2.83 + 5.1 / b) * deviation / (a / (margin * margin) + b);
  const Tensor relative = log_probability(k) - log_probability(floor((n + 1) * p));
  const Tensor large = first_accepted(k, (k >= 0) & (log(height) <= relative));
  const Tensor small = minimum(count_by_inversion(log_probability(small_counts(n))), n);
  const Tensor rarer = where(n * p < kSmallMean, small, large);
  return where(given > 0.5, n - rarer, rarer).select(-1, 0).to(trials.dtype());
}

/// Marsaglia and Tsang, "A simple method for generating gamma variables" (2000).
Tensor draw_gamma(Tensor x) {
  const Tensor shape = x.to(Float64).unsqueeze(-1);
  const Tensor d = where(shape < 1, shape + 1, shape) - 1.0 / 3;
  const Tensor normal = unit_normal(x.graph(), with_last(shape, kAttempts), Float64);
  const Tensor v = power(1 + normal / sqrt(9 * d), 3);
  const Tensor is_accepted =
      (v > 0) & (log(attempts(shape)) < 0.5 * normal * normal + d * (1 - v + log(v)));
  const Tensor boost = power(open_uniform(x.graph(), shape.shape(), Float64), 1 / shape);
  return (first_accepted(d * v, is_accepted) * where(shape < 1, boost, 1)).select(-1, 0);
}

/// Eager keeps these draws above zero, so that they have a logarithm.
Tensor positive(Tensor x, DType dtype) {
  using std::numeric_limits;
  return maximum(x, dtype == Float64 ? numeric_limits<double>::min() : numeric_limits<float>::min())
      .to(dtype);
}

Tensor dirichlet(Tensor x) {
  const Tensor weights = positive(draw_gamma(x), Float64);
  const Tensor shares = weights / weights.sum(axes_of(x, {-1}));
  return positive(minimum(shares, 1 - epsilon(x.dtype()) / 2), x.dtype());
}

Tensor multinomial(Tensor x, const Sym& count, bool replacement) {
  require((x.rank() == 1 || x.rank() == 2) && is_floating(x.dtype()),
          "the weights must be a vector or a matrix of floats");
  GraphBuilder& graph = x.graph();
  const int last = x.rank() - 1;
  check(graph, less(0, count), "the number of samples must be positive");
  const Tensor weights = x.widened();
  check_everywhere((weights >= 0) & (weights < kInfinity) & (weights.sum({last}) > 0),
                   "the weights must be finite, not negative and not all zero");
  if (replacement && count != 1) {
    const Tensor totals = scan(ReduceOp::Sum, weights.to(Float64), last);
    Shape shape = x.shape();
    shape[last] = count;
    const Tensor draws =
        open_uniform(graph, shape, Float64) * totals.slice(last, x.size(last) - 1, 1);
    return call(graph, "aten.searchsorted.Tensor", {{totals}, {draws}})[0];
  }
  check(graph, less_equal(count, x.size(last)), "there are fewer categories than samples");
  // Each category arrives after an exponential wait at its own rate, and the earliest win.
  const Tensor speeds = weights / -log(open_uniform(graph, x.shape(), weights.dtype()));
  if (count == 1) return speeds.reduce(ReduceOp::ArgMax, {last});
  return x.wrap(graph.argsort(speeds.value(), last, true)).slice(last, 0, count);
}

}  // namespace

void declare_sampling(Family& ops) {
  ops.all_with(Trait::Random);
  ops.add(
      "multinomial(Tensor self, SymInt num_samples, bool replacement=False, *, Generator? "
      "generator=None) -> Tensor",
      multinomial,
      "t(9, low=0).expand(2000, 9), 1; t(9, low=0).expand(700, 9), 3; t(9).relu(), 2000, True");
  ops.add("poisson(Tensor self, Generator? generator=None) -> Tensor", poisson,
          "t(500, low=0, high=10); t(500, low=10, high=12); t(500, low=900, high=901); t(9) * 0");
  ops.add("binomial(Tensor count, Tensor prob, Generator? generator=None) -> Tensor", binomial,
          "t(500, low=0, high=12).floor(), t(500, low=0, high=1); t(500) * 0 + 60, t(500, low=0.7, "
          "high=0.72)");
  ops.add(
      "_standard_gamma(Tensor self, Generator? generator=None) -> Tensor",
      [](Tensor x) { return positive(draw_gamma(x), x.dtype()); },
      "t(500, low=0.2, high=0.3); t(500, low=2, high=3)");
  ops.add("_sample_dirichlet(Tensor self, Generator? generator=None) -> Tensor", dirichlet,
          "t(200, 3, low=0.5)");
}

}  // namespace wootz::ops
