// Exponentials, logarithms, powers and the hyperbolic functions. In float32, exp, expm1, log, log1p
// and tanh work on any target. All else needs fused multiply-adds.
#pragma once

#include "kernel/math/float_parts.h"

namespace wootz::math {

Reg exp(Reg x);
Reg exp(const Pair& x);
Reg expm1(Reg x);
Reg log(Reg x);
Reg log1p(Reg x);

// These four are exact wherever the result can be.
Reg exp2(Reg x);
Reg log2(Reg x);
Reg log10(Reg x);
Reg pow(Reg x, Reg y);

Reg sinh(Reg x);
Reg cosh(Reg x);
Reg tanh(Reg x);
Reg asinh(Reg x);
Reg acosh(Reg x);
Reg atanh(Reg x);

/// An odd function x P(x^2) / Q(x^2) that tends to 1. At `saturation` the quotient is a little
/// more, with fused multiply-adds and without.
Reg sigmoidal(Reg x, double saturation, Coefficients numerator, Coefficients denominator);

// The float32 forms of those that kernel/vector_math.h describes.
Reg exp_of_nonpositive(Reg x);
Reg one_plus_exp(Reg x);
Reg attention_weight(Reg x);

}  // namespace wootz::math
