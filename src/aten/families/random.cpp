// Random tensors. They follow eager's distributions, but not its stream of numbers.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "aten/families/families.h"
#include "tensor/complex.h"
#include "tensor/philox.h"

namespace wootz::ops {
namespace {

using MaybeDType = std::optional<DType>;

using Distribution = Tensor (*)(GraphBuilder&, const Shape&, DType);

template <Distribution Draw>
Tensor of_shape(GraphBuilder& graph, const Shape& shape, MaybeDType dtype) {
  const DType result = dtype.value_or(default_dtype());
  if (!is_complex(result)) return Draw(graph, shape, result).to(result);
  // A complex normal's parts share its variance.
  const double scale = Draw == unit_normal ? std::numbers::sqrt2 / 2 : 1;
  const Tensor real = Draw(graph, shape, part_dtype(result)) * scale;
  return Tensor::complex(real, Draw(graph, shape, part_dtype(result)) * scale);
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

Tensor normal(GraphBuilder& graph, const Shape& shape, DType dtype, Tensor mean, Tensor deviation) {
  if (const auto constant = deviation.constant()) {
    require(constant->as_double() >= 0, "std must not be negative");
  } else {
    check_everywhere(deviation >= 0, "std must not be negative");
  }
  support_only(!is_complex(dtype), "it does not take complex numbers");
  return (unit_normal(graph, shape, dtype) * deviation + mean).to(dtype);
}

Tensor normal_of(Tensor mean, Tensor deviation) {
  return normal(mean.graph(), broadcast_shapes({mean, deviation}), result_type({mean, deviation}),
                mean, deviation);
}

Tensor normal_like(Tensor x, Tensor mean, Tensor deviation) {
  return normal(x.graph(), x.shape(), x.dtype(), mean, deviation);
}

Tensor log_normal(Tensor x, double mean, double deviation) {
  require(deviation > 0, "std must be positive");
  return exp(unit_normal(x.graph(), x.shape(), x.dtype()) * deviation + mean).to(x.dtype());
}

Tensor exponential(Tensor x, double rate) {
  require(rate > 0, "lambd must be positive");
  return (-log1p(-open_uniform(x.graph(), x.shape(), x.dtype())) / rate).to(x.dtype());
}

Tensor cauchy(Tensor x, double median, double scale) {
  require(scale > 0, "sigma must be positive");
  const Tensor angle = (open_uniform(x.graph(), x.shape(), x.dtype()) - 0.5) * std::numbers::pi;
  return (apply(ScalarOp::Tan, angle) * scale + median).to(x.dtype());
}

Tensor geometric(Tensor x, double probability) {
  require(probability > 0 && probability < 1, "p must lie strictly between 0 and 1");
  const Tensor draw = open_uniform(x.graph(), x.shape(), DType::Float64);
  return apply(ScalarOp::Ceil, log(draw) / std::log1p(-probability)).to(x.dtype());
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

/// Drops elements, or whole channels. An alpha dropout keeps the mean and variance of a SELU.
template <bool ByChannel, bool Alpha>
Tensor dropout(Tensor x, double probability, bool training) {
  require(probability >= 0 && probability <= 1, "p must lie between 0 and 1");
  if (!training || probability == 0) return x;
  if (probability == 1) return x * 0;
  Shape shape = x.shape();
  if (ByChannel) {
    require(x.rank() >= 2, "the input needs an axis of channels");
    std::fill(shape.begin() + 2, shape.end(), 1);
  }
  const Tensor kept = unit_uniform(x.graph(), shape, DType::Float32) < 1 - probability;
  if (!Alpha) return (x.widened() * kept * (1 / (1 - probability))).to(x.dtype());
  constexpr double kSaturation = 1.7580993408473766;
  const double scale =
      1 / std::sqrt((kSaturation * kSaturation * probability + 1) * (1 - probability));
  return ((where(kept, x.widened(), -kSaturation) + kSaturation * probability) * scale)
      .to(x.dtype());
}

/// The result, and the slope that each element was multiplied by.
Tensors random_relu(Tensor x, Tensor noise, double lower, double upper, bool training) {
  if (!training) return {where(x > 0, x, x * ((lower + upper) / 2)), noise};
  noise = where(x <= 0, uniform(x, lower, upper), 1);
  return {x * noise, noise};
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

/// From 0 to the last of the consecutive integers that the dtype holds.
Tensor any_integer(Tensor x) {
  const DType dtype = x.dtype();
  const Tensor word = draw_words(x.graph(), x.shape()).joined();
  if (is_floating(dtype))
    return (word % ((int64_t{2} << -std::ilogb(epsilon(dtype))) + 1)).to(DType::Int64).to(dtype);
  const int bits =
      dtype == DType::Bool ? 1 : size_in_bits(dtype) - (is_signed_integer(dtype) ? 1 : 0);
  return apply(ScalarOp::ShiftRight, word, 64 - bits).to(dtype);
}

Tensor randperm(GraphBuilder& graph, const Sym& count, MaybeDType dtype) {
  check(graph, less_equal(0, count), "n must not be negative");
  const Tensor keys = draw_words(graph, {count}).joined().to(DType::Int64);
  return keys.wrap(graph.argsort(keys.value(), 0, false)).to(dtype.value_or(DType::Int64));
}

}  // namespace

void declare_random(Family& ops) {
  ops.all_with(Trait::Random);
  const auto add = [&](std::string_view head, std::string_view last, auto lowering,
                       std::string_view samples) -> Operator& {
    return ops.add(format("{}{}) -> Tensor", head, last), lowering, samples);
  };
  constexpr std::string_view kGenerator = ", *, Generator? generator=None";
  const std::string placement = ", Layout? layout=None, Device? device=None, bool? pin_memory=None";
  const std::string factory = ", *, ScalarType? dtype=None" + placement;
  const std::string of_integers = ", *, ScalarType? dtype=long" + placement;
  const std::string alike = factory + ", MemoryFormat? memory_format=None";

  add("rand(SymInt[] size", factory, of_shape<unit_uniform>, "[40, 50]").with(Complex::AsWritten);
  add("randn(SymInt[] size", factory, of_shape<unit_normal>, "[40, 50]").with(Complex::AsWritten);
  add("rand_like(Tensor self", alike, like<unit_uniform>, "t(40, 50)").with(Complex::AsWritten);
  add("randn_like(Tensor self", alike, like<unit_normal>, "t(40, 50)").with(Complex::AsWritten);
  add("uniform(Tensor self, float from=0, float to=1", kGenerator, uniform, "t(40, 50), -2, 5");
  add("exponential(Tensor self, float lambd=1", kGenerator, exponential, "t(40, 50), 3");

  add("cauchy(Tensor self, float median=0, float sigma=1", kGenerator, cauchy, "t(40, 50), 1, 2");
  add("log_normal(Tensor self, float mean=1, float std=2", kGenerator, log_normal,
      "t(40, 50), 0.5, 0.75");
  add("geometric(Tensor self, float p", kGenerator, geometric, "t(40, 50), 0.2");

  ops.add(format("normal_(Tensor(a!) self, float mean=0, float std=1{}) -> Tensor(a!)", kGenerator),
          normal_like, "t(40, 50), 3, 2");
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
        return normal(graph, shape, dtype.value_or(default_dtype()), mean, deviation);
      },
      "3, 2, [40, 50]");

  add(
      "bernoulli(Tensor self", kGenerator, [](Tensor x) { return bernoulli(x, x); },
      "t(40, 50, low=0, high=1)");
  add("bernoulli.p(Tensor self, float p", kGenerator, bernoulli, "t(40, 50), 0.3");
  add("bernoulli.Tensor(Tensor self, Tensor p", kGenerator, bernoulli,
      "t(40, 50), t(50, low=0, high=1)");
  ops.add(format("bernoulli_.float(Tensor(a!) self, float p=0.5{}) -> Tensor(a!)", kGenerator),
          bernoulli, "t(40, 50); t(40, 50), 0.3");

  const auto add_dropout = [&](std::string_view name, Tensor (*lowering)(Tensor, double, bool),
                               auto... traits) {
    ops.add(format("{}(Tensor input, float p, bool train) -> Tensor", name), lowering,
            "t(40, 50), 0.5, False; torch.ones(40, 50, 2), 0.25, True; t(40, 50), 1.0, True")
        .aliases(Aliasing::IfUnchanged)
        .with(traits...);
    // ATen names the first parameter of these differently, so they cannot be derived.
    ops.add(format("{}_(Tensor(a!) self, float p, bool train) -> Tensor(a!)", name), lowering,
            "torch.ones(40, 50, 2), 0.25, True")
        .aliases(Aliasing::IfUnchanged)
        .with(traits...);
  };
  add_dropout("dropout", dropout<false, false>, Trait::Elementwise);
  add_dropout("feature_dropout", dropout<true, false>);
  add_dropout("alpha_dropout", dropout<false, true>);
  add_dropout("feature_alpha_dropout", dropout<true, true>);
  constexpr std::string_view kSlopes =
      "Scalar lower=0.125, Scalar upper=0.3333333333333333, bool training=False, Generator? "
      "generator=None";
  add(
      "rrelu(Tensor self, ", kSlopes,
      [](Tensor x, double lower, double upper, bool training) {
        return random_relu(x, x, lower, upper, training)[0];
      },
      "t(40, 50); t(40, 50), 0.1, 0.9, True");
  ops.add(format("rrelu_with_noise_functional(Tensor self, Tensor noise, {}) -> (Tensor, Tensor "
                 "noise_out)",
                 kSlopes),
          random_relu, "t(40, 50), t(40, 50), 0.1, 0.9, True");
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
  add("random(Tensor self", kGenerator, any_integer,
      "t(40, 50); index(9, 40, 50); index(9, 40, 50).byte()");
  add(
      "random.to(Tensor self, int to", kGenerator,
      [](Tensor x, Tensor to) { return randint_like(x, 0, to, std::nullopt); }, "t(40, 50), 7");
  add("randperm(SymInt n", of_integers, randperm, "2000");
}

}  // namespace wootz::ops
