// Random tensors. They follow eager's distributions, but not its stream of numbers.
#include <cmath>
#include <numbers>

#include "ops/families/families.h"
#include "ops/philox.h"

namespace wootz::ops {
namespace {

using MaybeDType = std::optional<DType>;

/// In [0, 1), in the dtype that `dtype` computes in, with no more bits than `dtype` holds.
Tensor unit_interval(Tensor word, DType dtype) {
  const int bits = 1 - std::ilogb(epsilon(dtype));
  const Tensor top = apply(ScalarOp::ShiftRight, word, size_in_bits(word.dtype()) - bits);
  return top.to(dtype == DType::Float64 ? DType::Int64 : DType::Int32).to(widen(dtype)) *
         std::ldexp(1.0, -bits);
}

Tensor unit_uniform(GraphBuilder& graph, const Shape& shape, DType dtype) {
  require(is_floating(dtype), "the dtype must be a float, not {}", dtype);
  for (const Sym& size : shape) check(graph, less_equal(0, size), "the size {} is negative", size);
  const RandomWords words = draw_words(graph, shape);
  return unit_interval(dtype == DType::Float64 ? words.joined() : words.first, dtype);
}

/// By the transform of Box and Muller, in the dtype that `dtype` computes in.
Tensor unit_normal(GraphBuilder& graph, const Shape& shape, DType dtype) {
  const Tensor tail = 1 - unit_uniform(graph, shape, widen(dtype));
  const Tensor turn = unit_uniform(graph, shape, widen(dtype));
  return sqrt(-2 * log(tail)) * apply(ScalarOp::Cos, turn * (2 * std::numbers::pi));
}

using Distribution = Tensor (*)(GraphBuilder&, const Shape&, DType);

template <Distribution Draw>
Tensor of_shape(GraphBuilder& graph, const Shape& shape, MaybeDType dtype) {
  return Draw(graph, shape, dtype.value_or(DType::Float32)).to(dtype.value_or(DType::Float32));
}

template <Distribution Draw>
Tensor like(Tensor x, MaybeDType dtype) {
  return of_shape<Draw>(x.graph(), x.shape(), dtype.value_or(x.dtype()));
}

Tensor uniform(Tensor x, double from, double to) {
  require(from <= to, "the range from {} to {} is empty", from, to);
  const Tensor value =
      (unit_uniform(x.graph(), x.shape(), x.dtype()) * (to - from) + from).to(x.dtype());
  return where(value == full_like(x, to), from, value);  // Rounding may reach the open end.
}

void check_everywhere(Tensor holds, std::string_view rule) {
  const Tensor all = holds.reduce(ReduceOp::Min, axis_range(0, holds.rank()));
  check(holds.graph(), read_size(all, {0, 1}, 1), "{}", rule);
}

Tensor normal(GraphBuilder& graph, const Shape& shape, DType dtype, Tensor mean, Tensor deviation) {
  if (const auto constant = deviation.constant()) {
    require(constant->as_double() >= 0, "std must not be negative");
  } else {
    check_everywhere(deviation >= 0, "std must not be negative");
  }
  return (unit_normal(graph, shape, dtype) * deviation + mean).to(dtype);
}

Tensor normal_of(Tensor mean, Tensor deviation) {
  return normal(mean.graph(), broadcast_shapes({mean, deviation}), result_type({mean, deviation}),
                mean, deviation);
}

Tensor normal_like(Tensor x, Tensor mean, Tensor deviation) {
  return normal(x.graph(), x.shape(), x.dtype(), mean, deviation);
}

Tensor exponential(Tensor x, double rate) {
  require(rate > 0, "lambd must be positive");
  // The lowest draw stands for the middle of its interval, so that no result is zero.
  const DType dtype = widen(x.dtype());
  const Tensor draw = maximum(unit_uniform(x.graph(), x.shape(), dtype), epsilon(dtype) / 4);
  return (-log1p(-draw) / rate).to(x.dtype());
}

/// Bools of the shape of `x`, each true with `probability`.
Tensor coin_flips(Tensor x, Tensor probability) {
  constexpr std::string_view kRule = "probabilities must lie between 0 and 1";
  if (const auto constant = probability.constant()) {
    require(constant->as_double() >= 0 && constant->as_double() <= 1, "{}", kRule);
    return unit_uniform(x.graph(), x.shape(), DType::Float32) < probability;
  }
  check_everywhere((probability >= 0) & (probability <= 1), kRule);
  return unit_uniform(x.graph(), x.shape(), widen(probability.dtype())) <
         probability.widened().broadcast_to(x.shape());
}

Tensor bernoulli(Tensor x, Tensor probability) { return coin_flips(x, probability).to(x.dtype()); }

Tensors native_dropout(Tensor x, double probability, std::optional<bool> training) {
  if (!training.value_or(true) || probability == 0) return {x, full_like(truth(x), true)};
  const Tensor kept = coin_flips(x, 1 - probability);
  return {x * kept * (probability == 1 ? 0 : 1 / (1 - probability)), kept};
}

Tensor randint(GraphBuilder& graph, Tensor low, Tensor high, const Shape& shape, MaybeDType dtype) {
  check(graph, less(low.in(graph).symbolic().value_or(0), high.symbolic().value_or(0)),
        "low must be less than high");
  low = low.in(graph).to(DType::Int64);
  const Tensor range = (high.to(DType::Int64) - low).to(DType::UInt64);
  return ((draw_words(graph, shape).joined() % range).to(DType::Int64) + low)
      .to(dtype.value_or(DType::Int64));
}

Tensor randint_like(Tensor x, Tensor low, Tensor high, MaybeDType dtype) {
  return randint(x.graph(), low, high, x.shape(), dtype.value_or(x.dtype()));
}

Tensor randperm(GraphBuilder& graph, const Sym& count, MaybeDType dtype) {
  check(graph, less_equal(0, count), "n must not be negative");
  const Tensor keys = draw_words(graph, {count}).joined().to(DType::Int64);
  return keys.wrap(graph.argsort(keys.value(), 0, false)).to(dtype.value_or(DType::Int64));
}

}  // namespace

void declare_random(Family& ops) {
  const auto add = [&](std::string_view head, std::string_view last, auto lowering,
                       std::string_view samples) {
    ops.add(format("{}{}) -> Tensor", head, last), lowering, samples);
  };
  constexpr std::string_view kGenerator = ", *, Generator? generator=None";
  const std::string placement = ", Layout? layout=None, Device? device=None, bool? pin_memory=None";
  const std::string factory = ", *, ScalarType? dtype=None" + placement;
  const std::string of_integers = ", *, ScalarType? dtype=long" + placement;
  const std::string alike = factory + ", MemoryFormat? memory_format=None";

  add("rand(SymInt[] size", factory, of_shape<unit_uniform>, "[40, 50]");
  add("randn(SymInt[] size", factory, of_shape<unit_normal>, "[40, 50]");
  add("rand_like(Tensor self", alike, like<unit_uniform>, "t(40, 50)");
  add("randn_like(Tensor self", alike, like<unit_normal>, "t(40, 50)");
  add("uniform(Tensor self, float from=0, float to=1", kGenerator, uniform, "t(40, 50), -2, 5");
  add("exponential(Tensor self, float lambd=1", kGenerator, exponential, "t(40, 50), 3");

  add("normal_functional(Tensor self, float mean=0, float std=1", kGenerator, normal_like,
      "t(40, 50), 3, 2");
  add("normal.Tensor_float(Tensor mean, float std=1", kGenerator, normal_of, "t(40, 50), 2");
  add("normal.float_Tensor(float mean, Tensor std", kGenerator, normal_of, "3, t(40, 50, low=0)");
  add("normal.Tensor_Tensor(Tensor mean, Tensor std", kGenerator, normal_of,
      "t(40, 50), t(40, 50, low=0)");
  add(
      "normal.float_float(float mean, float std, SymInt[] size",
      format("{}, ScalarType? dtype=None{}", kGenerator, placement),
      [](GraphBuilder& graph, Tensor mean, Tensor deviation, const Shape& shape, Ignored,
         MaybeDType dtype) {
        return normal(graph, shape, dtype.value_or(DType::Float32), mean, deviation);
      },
      "3, 2, [40, 50]");

  add(
      "bernoulli(Tensor self", kGenerator, [](Tensor x) { return bernoulli(x, x); },
      "t(40, 50, low=0, high=1)");
  add("bernoulli.p(Tensor self, float p", kGenerator, bernoulli, "t(40, 50), 0.3");
  add("bernoulli.Tensor(Tensor self, Tensor p", kGenerator, bernoulli,
      "t(40, 50), t(50, low=0, high=1)");
  ops.add("native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)",
          Compute::Widened, native_dropout,
          "t(40, 50), 0.25, True; t(40, 50), 0.25, False; t(40, 50), 1.0, True");

  add(
      "randint(SymInt high, SymInt[] size", of_integers,
      [](GraphBuilder& graph, Tensor high, const Shape& shape, MaybeDType dtype) {
        return randint(graph, 0, high, shape, dtype);
      },
      "7, [40, 50]");
  add("randint.low(SymInt low, SymInt high, SymInt[] size", of_integers, randint,
      "-3, 4, [40, 50]; -2**62, 2**62, [40, 50]");
  add(
      "randint_like(Tensor self, SymInt high", alike,
      [](Tensor x, Tensor high, MaybeDType dtype) { return randint_like(x, 0, high, dtype); },
      "t(40, 50), 7");
  add("randint_like.low_dtype(Tensor self, SymInt low, SymInt high", alike, randint_like,
      "t(40, 50), 2, 7");
  add("randperm(SymInt n", of_integers, randperm, "2000");
}

}  // namespace wootz::ops
