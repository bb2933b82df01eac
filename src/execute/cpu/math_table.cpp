#include "execute/cpu/math_table.h"

#include <array>
#include <cmath>
#include <cstddef>

namespace wootz {
namespace {

template <double (*Function)(double)>
double unary(double x, double /*ignored*/) {
  return Function(x);
}

/// `lgamma` itself writes a global, which threads would race on.
double log_gamma(double x, double /*ignored*/) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

constexpr MathPointer pointer_to(MathFunction function) {
  using enum MathFunction;
  switch (function) {
    case Exp: return unary<::exp>;
    case Exp2: return unary<::exp2>;
    case Expm1: return unary<::expm1>;
    case Log: return unary<::log>;
    case Log2: return unary<::log2>;
    case Log10: return unary<::log10>;
    case Log1p: return unary<::log1p>;
    case Sin: return unary<::sin>;
    case Cos: return unary<::cos>;
    case Tan: return unary<::tan>;
    case Asin: return unary<::asin>;
    case Acos: return unary<::acos>;
    case Atan: return unary<::atan>;
    case Sinh: return unary<::sinh>;
    case Cosh: return unary<::cosh>;
    case Tanh: return unary<::tanh>;
    case Asinh: return unary<::asinh>;
    case Acosh: return unary<::acosh>;
    case Atanh: return unary<::atanh>;
    case Erf: return unary<::erf>;
    case Erfc: return unary<::erfc>;
    case Lgamma: return log_gamma;
    case Atan2: return ::atan2;
    case Pow: return ::pow;
    case Fmod: return ::fmod;
  }
  return nullptr;
}

constexpr auto kTable = [] {
  std::array<MathPointer, static_cast<size_t>(MathFunction::Fmod) + 1> table{};
  for (size_t i = 0; i < table.size(); ++i) table[i] = pointer_to(static_cast<MathFunction>(i));
  return table;
}();

}  // namespace

const MathPointer* math_table() { return kTable.data(); }

}  // namespace wootz
