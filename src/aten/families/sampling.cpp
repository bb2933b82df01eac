// Distributions whose parameters are tensors, and that have no closed inverse. They are drawn in
// float64.
#include <functional>
#include <limits>
#include <numbers>

#include "aten/call.h"
#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/element_loop.h"
#include "tensor/philox.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

using enum DType;

/// Below this mean a count is found by adding up its probabilities, of which the first 64 hold all
/// but 1e-29.
constexpr double kSmallMean = 10;
constexpr int kSmallCounts = 64;
/// A rejection method accepts at least 7 in 10, so that these leave one element in 1e33 without.
constexpr int kAttempts = 64;

Tensor log_factorial(Tensor n) { return apply(ScalarOp::Lgamma, n + 1); }

/// A loop that draws numbers. Each of its draws has a key of its own.
class RandomLoop : public ElementLoop {
 public:
  explicit RandomLoop(const Tensors& operands)
      : ElementLoop(seeded(operands)),
        key_((*this)[operands.size()]),
        counter_((*this)[operands.size() + 1] + position()),
        steps_key_(carry(key_)) {
    set_next(steps_key_, steps_key_ + kKeyStep * kMostDraws);
  }

  /// The same in every step.
  Tensor uniform_once() { return open_uniform_at(key_ - kKeyStep, counter_); }
  /// Another in each step, and for each `number` below `kMostDraws`.
  Tensor uniform(int number) { return open_uniform_at(steps_key_ + kKeyStep * number, counter_); }

 private:
  static constexpr int64_t kKeyStep = 0x632BE5AB;
  static constexpr int kMostDraws = 3;

  static Tensors seeded(Tensors operands) {
    for (const Tensor x : draw_seed(operands[0].graph())) operands.push_back(x);
    return operands;
  }

  Tensor key_;
  Tensor counter_;
  Tensor steps_key_;
};

/// `ratio(k)` is the probability of k + 1 over that of k.
Tensor count_by_inversion(RandomLoop& loop, Tensor probability_of_none,
                          const std::function<Tensor(Tensor)>& ratio, DType dtype) {
  const Tensor k = loop.carry(0.0);
  const Tensor probability = loop.carry(probability_of_none);
  const Tensor rest = loop.carry(loop.uniform_once());
  const Tensor next = probability * ratio(k);
  loop.set_next(k, k + 1);
  loop.set_next(probability, next);
  loop.set_next(rest, rest - probability);
  return loop.finish(k.to(dtype), (rest > probability) & (next > 0), kSmallCounts);
}

Tensor poisson_of_small_rate(Tensor x) {
  RandomLoop loop({x});
  const Tensor rate = loop[0].to(Float64);
  loop.start_only_if(rate < kSmallMean, 0);
  return count_by_inversion(loop, exp(-rate), [&](Tensor k) { return rate / (k + 1); }, x.dtype());
}

/// Hörmann, "The transformed rejection method for generating Poisson random variables" (1993).
Tensor poisson(Tensor x) {
  check_everywhere(x >= 0, "the rate must not be negative");
  RandomLoop loop({x, poisson_of_small_rate(x)});
  const Tensor rate = loop[0].to(Float64);
  loop.start_only_if(rate >= kSmallMean, loop[1]);
  const Tensor b = 0.931 + 2.53 * sqrt(rate);
  const Tensor a = 0.02483 * b - 0.059;
  const Tensor u = loop.uniform(0) - 0.5;
  const Tensor margin = 0.5 - abs(u);
  const Tensor k = floor((2 * a / margin + b) * u + rate + 0.43);
  const Tensor height =
      loop.uniform(1) * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b);
  const Tensor is_accepted = (k >= 0) & (log(height) <= k * log(rate) - rate - log_factorial(k));
  return loop.finish(k.to(x.dtype()), ~is_accepted, kAttempts);
}

/// The parameters of a binomial draw, which counts the rarer outcome.
struct Trials {
  explicit Trials(const ElementLoop& loop)
      : n(maximum(loop[0].to(Float64), 0)),
        p(maximum(minimum(loop[1].to(Float64), 1 - loop[1].to(Float64)), 0)) {}
  Tensor are_few() const { return n * p < kSmallMean; }

  Tensor n;
  Tensor p;
};

Tensor binomial_of_small_mean(Tensor trials, Tensor probability) {
  RandomLoop loop({trials, probability});
  const Trials given(loop);
  loop.start_only_if(given.are_few(), 0);
  const auto ratio = [&](Tensor k) { return (given.n - k) / (k + 1) * (given.p / (1 - given.p)); };
  return count_by_inversion(loop, exp(given.n * log1p(-given.p)), ratio, trials.dtype());
}

/// Hörmann, "The generation of binomial random variates" (1993).
Tensor binomial(Tensor trials, Tensor probability) {
  RandomLoop loop({trials, probability, binomial_of_small_mean(trials, probability)});
  const Trials given(loop);
  loop.start_only_if(~given.are_few(), loop[2]);
  const Tensor n = given.n;
  const Tensor p = given.p;
  const Tensor deviation = sqrt(n * p * (1 - p));
  const Tensor b = 1.15 + 2.53 * deviation;
  const Tensor a = 0.0248 * b + 0.01 * p - 0.0873;
  const Tensor u = loop.uniform(0) - 0.5;
  const Tensor margin = 0.5 - abs(u);
  const Tensor k = floor((2 * a / margin + b) * u + n * p + 0.5);
  const Tensor height =
      loop.uniform(1) * (2.83 + 5.1 / b) * deviation / (a / (margin * margin) + b);
  const auto log_orders = [&](Tensor count) {
    return log_factorial(count) + log_factorial(n - count);
  };
  const Tensor mode = floor((n + 1) * p);
  const Tensor relative = log_orders(mode) - log_orders(k) + (k - mode) * log(p / (1 - p));
  const Tensor is_accepted = (k >= 0) & (k <= n) & (log(height) <= relative);
  const Tensor all = maximum(trials.to(Float64), 0);
  const Tensor rarer = minimum(loop.finish(k, ~is_accepted, kAttempts), all);
  return where(probability > 0.5, all - rarer, rarer).to(trials.dtype());
}

/// Marsaglia and Tsang, "A simple method for generating gamma variables" (2000).
Tensor draw_gamma(Tensor x) {
  RandomLoop loop({x});
  const Tensor shape = loop[0].to(Float64);
  const Tensor d = where(shape < 1, shape + 1, shape) - 1.0 / 3;
  const Tensor normal = sqrt(-2 * log(loop.uniform(0))) *
                        apply(ScalarOp::Cos, loop.uniform(1) * (2 * std::numbers::pi));
  const Tensor v = power(1 + normal * rsqrt(9 * d), 3);
  const Tensor is_accepted =
      (v > 0) & (log(loop.uniform(2)) < 0.5 * normal * normal + d * (1 - v + log(v)));
  const Tensor boost = where(shape < 1, exp(log(loop.uniform_once()) / shape), 1);
  return loop.finish(d * v * boost, ~is_accepted, kAttempts);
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
