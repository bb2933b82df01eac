#include "kernel/math/trigonometry.h"

#include <numbers>

#include "kernel/math/float_parts.h"

namespace wootz::math {
namespace {

/// Of what is left of an angle after a whole number of right angles.
struct Reduced {
  Reg sine;
  Reg cosine;
  Reg quadrant;  // in the low bits
};

/// The parts of pi / 2 are all positive, which keeps the sign of a zero.
Reg without_right_angles(Reg x, Reg count) {
  if (!is_float32(x)) {
    for (const double part : {0x1.921fb54442d18p0, 0x1.1a62633145c06p-54, 0x1.c1cd129024e08p-107}) {
      x = fma(count, x.like(-part), x);
    }
    return x;
  }
  // In float64, by a first part of 33 bits: exact for counts below 2^20.
  KernelBuilder& b = *x.builder;
  const Reg n = b.convert(count, DType::Float64);
  const Reg wide = b.convert(x, DType::Float64);
  return b.convert(wide - n * n.like(0x1.921fb544p0) - n * n.like(0x1.0b4611a626331p-34), x.dtype);
}

Reduced reduce(Reg x) {
  const Reg one = x.like(1);
  const Reg shift = x.like(rounding_shift(x));
  const Reg shifted = fma(x, x.like(2 / std::numbers::pi), shift);
  const Reg r = without_right_angles(x, shifted - shift);
  const Reg square = r * r;
  return {
      r * fma(square,
              polynomial(square, {-0.166666647, 0.0083327461, -0.000195874216},
                         {-0.16666666666666666, 0.0083333333333309254, -0.00019841269836724904,
                          2.7557316085102794e-06, -2.5051128211610636e-08, 1.5917867766896241e-10}),
              one),
      fma(square,
          polynomial(square, {-0.5, 0.0416666506, -0.00138875843, 2.44631627e-05},
                     {-0.5, 0.041666666666666637, -0.0013888888888880699, 2.480158729363454e-05,
                      -2.7557315545895229e-07, 2.0875883500214737e-09, -1.1367807968631716e-11}),
          one),
      bits_of(shifted)};
}

Reg is_even(Reg whole) { return equal(whole & whole.like(1), whole.like(0)); }

/// The C library has the digits of pi that a huge angle needs.
Reg unless_huge(Reg usual, MathFunction function, Reg x) {
  return unless_rare(usual, magnitude(x) > either(x, 1e5, 1e9), function, x, x);
}

/// sin(x + `turned` * pi / 2)
Reg turned_sine(Reg x, int turned) {
  const auto [sine, cosine, whole] = reduce(x);
  const Reg quadrant = whole + whole.like(turned);
  const Reg sign = (quadrant & whole.like(2)) << (size_in_bits(x.dtype) - 2);
  return from_bits(bits_of(select(is_even(quadrant), sine, cosine)) ^ sign);
}

/// `count` * pi / 2 - `angle`
Reg right_angles_minus(int count, Reg angle) {
  const Pair whole =
      constant_pair(angle, count * std::numbers::pi / 2, count * 0x1.1a62633145c07p-54);
  return whole.high - (angle - whole.low);
}

struct Arcsine {
  Reg is_small;
  /// asin(|x|) where that is small, and otherwise acos(|x|).
  Reg angle;
};

Arcsine arcsine_of(Reg x) {
  const Reg a = magnitude(x);
  const Reg is_small = a <= a.like(0.5);
  const Reg square = select(is_small, a * a, fma(a, a.like(-0.5), a.like(0.5)));
  const Reg s = select(is_small, a, a.like(2) * root_of(square));
  return {
      is_small,
      fma(s * square,
          polynomial(square, {0.166666724, 0.0749885507, 0.0450013801, 0.0265545422, 0.0380850236},
                     {0.16666666666666669, 0.074999999999984329, 0.044642857146355429,
                      0.030381944138531247, 0.022372172942149889, 0.017352392720869973,
                      0.013971212973552933, 0.011479177415184902, 0.010322814350185798,
                      0.0054575067186402818, 0.017400879442694216, -0.014851887071247485,
                      0.028757851367421747}),
          s)};
}

}  // namespace

Reg sin(Reg x) { return unless_huge(turned_sine(x, 0), MathFunction::Sin, x); }
Reg cos(Reg x) { return unless_huge(turned_sine(x, 1), MathFunction::Cos, x); }

Reg tan(Reg x) {
  const auto [sine, cosine, quadrant] = reduce(x);
  const Reg even = is_even(quadrant);
  const Reg quotient = select(even, sine, negated(cosine)) / select(even, cosine, sine);
  return unless_huge(quotient, MathFunction::Tan, x);
}

Reg asin(Reg x) {
  const auto [is_small, angle] = arcsine_of(x);
  return with_sign_of(select(is_small, angle, right_angles_minus(1, angle)), x);
}

Reg acos(Reg x) {
  const auto [is_small, angle] = arcsine_of(x);
  return select(is_small, right_angles_minus(1, with_sign_of(angle, x)),
                select(x < x.like(0), right_angles_minus(2, angle), angle));
}

Reg atan2(Reg y, Reg x) {
  const Reg rise = magnitude(y);
  const Reg run = magnitude(x);
  const Reg is_steep = rise > run;
  // Two zeros or two infinities have no quotient.
  const Reg of_equals = select(equal(run, x.like(0)), x.like(0), x.like(1));
  const Reg t = select(equal(rise, run), of_equals,
                       select(is_steep, run, rise) / select(is_steep, rise, run));
  const Reg flat =
      fma(t * t * t,
          polynomial(t * t,
                     {-0.333333317, 0.199997393, -0.142785687, 0.110337641, -0.0865688043,
                      0.0625016944, -0.035871539, 0.0135077714, -0.00238699732},
                     {-0.33333333333333331,    0.19999999999999554,    -0.14285714285648404,
                      0.11111111107234799,     -0.090909089695574027,  0.076923053546786552,
                      -0.066666364357776925,   0.058820749563712943,   -0.052612657357094542,
                      0.04752086773576656,     -0.04308119655330471,   0.03872640214042631,
                      -0.033750132001619707,   0.027567942297344637,   -0.020238706986393469,
                      0.012756172907694256,    -0.0065756833441516704, 0.0026229778919060749,
                      -0.00075184725269737739, 0.00013687248531481119, -1.1832505417555595e-05}),
          t);
  const Reg angle = select(is_steep, right_angles_minus(1, flat), flat);
  return with_sign_of(select(has_sign(x), right_angles_minus(2, angle), angle), y);
}

}  // namespace wootz::math
