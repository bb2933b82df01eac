#include "aten/complex_forms.h"

#include <algorithm>
#include <array>
#include <bit>

#include "tensor/addressing.h"
#include "tensor/complex.h"
#include "tensor/elementwise.h"

namespace wootz::ops {
namespace {

struct Call {
  const Operator& op;
  Arguments arguments;
  const LowerDirectly& lower_directly;

  /// Null if the schema has no such parameter.
  Argument* find(std::string_view name) {
    const auto& parameters = op.schema.parameters;
    const auto found = std::ranges::find(parameters, name, &Schema::Parameter::name);
    return found == parameters.end() ? nullptr : &arguments[found - parameters.begin()];
  }
  Tensor tensor(size_t position) { return unpack(arguments.at(position), As<Tensor>()); }
  std::optional<DType> asked_dtype() {
    Argument* dtype = find("dtype");
    return dtype != nullptr ? unpack(*dtype, As<std::optional<DType>>()) : std::nullopt;
  }
  /// A copy with `change` applied to the elements that the operator moves or adds up, as opposed
  /// to indices, masks and settings. It asks for the dtype of a part.
  template <class Change>
  Call with_data(const Change& change) const {
    constexpr std::array<std::string_view, 18> kData = {
        "self",    "input",  "tensors",     "src",    "source", "values",
        "value",   "s",      "start",       "weight", "other",  "fill_value",
        "prepend", "append", "grad_output", "grad",   "end",    "grad_in"};
    Call changed = *this;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Schema::Parameter& parameter = op.schema.parameters[i];
      Argument& argument = changed.arguments[i];
      if (const DType* dtype = argument.as<DType>()) argument = {part_dtype(*dtype)};
      const bool is_position = parameter.type == Schema::Type::Number && parameter.name != "value";
      if (!is_position && std::ranges::count(kData, parameter.name) != 0)
        for_each_tensor(argument, [&](Tensor& x) { x = change(x); });
    }
    return changed;
  }
  Tensors lower_real() const {
    Arguments copy = arguments;
    support_only(!has_complex(copy), "it does not take complex numbers there");
    return lower_directly(copy);
  }
};

using Form = Tensors (*)(Call);

Tensor real_part(Tensor x) { return x.real(); }
Tensor imaginary_part(Tensor x) { return x.imag(); }

Tensors as_written(Call call) { return call.lower_directly(call.arguments); }

Tensors by_parts(Call call) {
  support_only(call.find("reduce") == nullptr, "it does not reduce complex numbers");
  if (const auto dtype = call.asked_dtype(); dtype && !is_complex(*dtype))
    return call.with_data([&](Tensor x) { return x.to(*dtype); }).lower_real();
  Tensors results = call.with_data(real_part).lower_real();
  const Tensors imaginary = call.with_data(imaginary_part).lower_real();
  for (size_t i = 0; i < results.size(); ++i) {
    support_only(widen(results[i].dtype()) == results[i].dtype() && is_floating(results[i].dtype()),
                 "it does not put complex numbers into {}", results[i].dtype());
    results[i] = Tensor::complex(results[i], imaginary[i]);
  }
  return results;
}

Tensors real_valued(Call call) {
  const auto dtype = call.asked_dtype();
  const Tensor result = call.with_data(real_part).lower_real().at(0);
  return {result.to(dtype ? *dtype : call.tensor(0).dtype())};
}

Tensors multilinear(Call call) {
  constexpr int kMostFactors = 6;
  MaybeTensor bias;
  if (Argument* given = call.find("bias")) bias = unpack(*given, As<MaybeTensor>());
  std::array<MaybeTensor, 2> sums;
  for (unsigned choice = 0, choices = 1; choice < choices; ++choice) {
    Call term = call;
    // The first two terms are one of each part, and each takes that part of the bias.
    if (bias) {
      *term.find("bias") =
          choice > 1 ? Argument() : Argument{choice == 0 ? bias->real() : bias->imag()};
    }
    int factors = 0;
    for (Argument& argument : term.arguments) {
      for_each_tensor(argument, [&](Tensor& x) {
        if (x.is_number() || !is_complex(x.dtype())) return;
        support_only(factors < kMostFactors, "it has more than {} complex factors", kMostFactors);
        x = (choice >> factors++ & 1) == 0 ? x.real() : x.imag();
      });
    }
    support_only(factors > 0, "none of its factors is complex");
    choices = 1U << factors;
    const Tensor product = term.lower_real().at(0);
    const int power_of_i = std::popcount(choice) % 4;
    MaybeTensor& sum = sums[power_of_i % 2];
    sum = !sum ? product : power_of_i < 2 ? *sum + product : *sum - product;
  }
  return {from_parts(sums[0].value_or(0), sums[1].value_or(0))};
}

Tensors added_product(Call call) {
  const Tensor addend = call.tensor(0);
  call.arguments[0] = {addend.real()};
  const auto take = [&](std::string_view name, int replacement) {
    Argument taken = std::exchange(*call.find(name), {addend.number(replacement)});
    return unpack(taken, As<Tensor>());
  };
  const Tensor beta = take("beta", 0);
  const Tensor alpha = take("alpha", 1);
  const auto scaled = [](Tensor x, Tensor factor) {
    return factor.is_constant(1) ? x : x * factor;
  };
  const Tensor product = scaled(multilinear(call)[0], alpha);
  return {beta.is_constant(0) ? product : product + scaled(addend, beta)};
}

Tensors conjugated_product(Call call) {
  call.arguments[0] = {conjugate(call.tensor(0))};
  return multilinear(call);
}

Tensors of_magnitudes(Call call) {
  const DType dtype = complex_dtype(call.asked_dtype().value_or(call.tensor(0).dtype()));
  call.arguments[0] = {abs(call.tensor(0).to(dtype))};
  return call.with_data(real_part).lower_real();
}

Tensors of_truths(Call call) {
  call.arguments[0] = {truth(call.tensor(0))};
  return call.lower_real();
}

/// The variance is the sum of the parts'. A second result is the mean.
template <bool IsRoot>
Tensors spread(Call call) {
  Tensors results = call.with_data(real_part).lower_real();
  const Tensors imaginary = call.with_data(imaginary_part).lower_real();
  results[0] = IsRoot ? hypot(results[0], imaginary[0]) : results[0] + imaginary[0];
  if (results.size() > 1) results[1] = Tensor::complex(results[1], imaginary[1]);
  return results;
}

/// Each step doubles the span that every element has the product of.
Tensor running_product(Tensor z, int64_t dim) {
  if (z.rank() == 0) return z;
  const Sym length = z.size(dim);
  support_only(length.is_constant(), "a product of complex numbers needs a fixed length");
  z = z.move_axis(dim, -1);
  for (int64_t span = 1; span < length.offset(); span *= 2) {
    const Tensor earlier = z.slice(-1, 0, length - span);
    z = z * Tensor::complex(pad_last(earlier.real(), {span}, {0}, 1),
                            pad_last(earlier.imag(), {span}, {0}, 0));
  }
  return z.move_axis(-1, dim);
}

Tensor accumulated(Call& call) {
  const Tensor z = call.tensor(0).to(call.asked_dtype().value_or(call.tensor(0).dtype()));
  support_only(is_complex(z.dtype()), "it does not multiply complex numbers in {}", z.dtype());
  return z;
}

Tensors cumulative_product(Call call) {
  return {running_product(accumulated(call), unpack(*call.find("dim"), As<int64_t>()))};
}

Tensors product(Call call) {
  Tensor z = accumulated(call);
  if (z.rank() == 0) return {z};
  Argument* given = call.find("dim");
  const int64_t dim = given != nullptr ? unpack(*given, As<int64_t>()) : 0;
  if (given == nullptr) z = z.flatten();
  z = z.size(dim) == 0 ? z.sum({z.axis(dim)}) + 1
                       : running_product(z, dim).slice(dim, z.size(dim) - 1, 1);
  const bool keeps = given != nullptr && unpack(*call.find("keepdim"), As<bool>());
  return {keeps ? z : z.select(dim, 0)};
}

Tensors tanh_gradient(Call call) {
  return {call.tensor(0) * conjugate(1 - call.tensor(1) * call.tensor(1))};
}

Tensors sigmoid_gradient(Call call) {
  return {call.tensor(0) * conjugate((1 - call.tensor(1)) * call.tensor(1))};
}

Form form_of(Complex complex) {
  switch (complex) {
    case Complex::AsWritten: return as_written;
    case Complex::ByParts: return by_parts;
    case Complex::RealValued: return real_valued;
    case Complex::Multilinear: return multilinear;
    case Complex::AddedProduct: return added_product;
    case Complex::ConjugatedProduct: return conjugated_product;
    case Complex::OfMagnitudes: return of_magnitudes;
    case Complex::OfTruths: return of_truths;
    case Complex::Variance: return spread<false>;
    case Complex::Deviation: return spread<true>;
    case Complex::Product: return product;
    case Complex::CumulativeProduct: return cumulative_product;
    case Complex::TanhGradient: return tanh_gradient;
    case Complex::SigmoidGradient: return sigmoid_gradient;
    case Complex::Refused: break;
  }
  return nullptr;
}

}  // namespace

bool has_complex(Arguments& arguments) {
  bool found = false;
  for (Argument& argument : arguments) {
    if (const DType* dtype = argument.as<DType>()) found |= is_complex(*dtype);
    for_each_tensor(argument, [&](Tensor& x) { found |= is_complex(x.dtype()); });
  }
  return found;
}

Tensors lower_complex(const Operator& op, Arguments& arguments, const LowerDirectly& lower) {
  const Form form = form_of(op.properties.complex);
  support_only(form != nullptr, "it does not take complex numbers");
  return form({op, arguments, lower});
}

}  // namespace wootz::ops
