#include "schedule/routines/butterflies.h"

#include <cmath>
#include <numbers>

#include "schedule/routines/routine_builder.h"

namespace wootz::routines {
namespace {

double angle_of(int steps, int count) { return 2 * std::numbers::pi * steps / count; }

/// Frequencies k and n - k take the same products, of the sums and differences of mirrored points.
std::vector<ComplexReg> of_odd_count(const std::vector<ComplexReg>& points, int sign) {
  const int count = static_cast<int>(points.size());
  const Reg like = points[0].real;
  std::vector<ComplexReg> sums;
  std::vector<ComplexReg> differences;
  std::vector<ComplexReg> result(count, points[0]);
  for (int j = 1; 2 * j < count; ++j) {
    sums.push_back(points[j] + points[count - j]);
    differences.push_back(points[j] - points[count - j]);
    result[0] = result[0] + sums.back();
  }
  for (int k = 1; 2 * k < count; ++k) {
    const Reg first_sine = like.like(std::sin(angle_of(k, count)));
    ComplexReg even = points[0];
    ComplexReg odd{differences[0].real * first_sine, differences[0].imaginary * first_sine};
    for (int j = 1; 2 * j < count; ++j) {
      const double angle = angle_of(j * k % count, count);
      even = add_scaled(even, sums[j - 1], like.like(std::cos(angle)));
      if (j > 1) odd = add_scaled(odd, differences[j - 1], like.like(std::sin(angle)));
    }
    result[k] = even + quarter_turn(odd, sign);
    result[count - k] = even - quarter_turn(odd, sign);
  }
  return result;
}

}  // namespace

ComplexReg operator*(ComplexReg a, ComplexReg b) {
  return {fma(a.real, b.real, -(a.imaginary * b.imaginary)),
          fma(a.real, b.imaginary, a.imaginary * b.real)};
}

ComplexReg conjugate(ComplexReg z) { return {z.real, -z.imaginary}; }

ComplexReg quarter_turn(ComplexReg z, int sign) {
  return sign > 0 ? ComplexReg{-z.imaginary, z.real} : ComplexReg{z.imaginary, -z.real};
}

std::vector<ComplexReg> butterfly(const std::vector<ComplexReg>& points, int sign) {
  const int count = static_cast<int>(points.size());
  if (count % 2 == 1) return of_odd_count(points, sign);
  const int half = count / 2;
  std::vector<ComplexReg> even;
  std::vector<ComplexReg> odd;
  for (int j = 0; j < count; ++j) (j % 2 == 0 ? even : odd).push_back(points[j]);
  even = butterfly(even, sign);
  odd = butterfly(odd, sign);
  std::vector<ComplexReg> result(count);
  for (int k = 0; k < half; ++k) {
    ComplexReg turned = odd[k];
    if (2 * k == half) {
      turned = quarter_turn(turned, sign);
    } else if (k > 0) {
      const double angle = angle_of(sign * k, count);
      turned =
          turned * ComplexReg{turned.real.like(std::cos(angle)), turned.real.like(std::sin(angle))};
    }
    result[k] = even[k] + turned;
    result[k + half] = even[k] - turned;
  }
  return result;
}

}  // namespace wootz::routines
