#include "kernel/math/gamma.h"

#include <cmath>
#include <numbers>

#include "kernel/math/exponentials.h"

namespace wootz::math {
namespace {

/// From half below this on, Stirling's series is short.
constexpr int kFirstLarge = 8;

Reg nearest_whole(Reg x) { return x.builder->apply(ScalarOp::Round, {x}); }

/// Above -1/2. Small arguments are moved to within 1/2 of 2, by a product.
Reg lgamma_of_upper(Reg x) {
  const Reg one = x.like(1);
  const Reg whole = nearest_whole(x);
  const Reg t = x - whole;
  Reg product = select(whole < x.like(2), select(whole < one, magnitude(fma(x, x, x)), x), one);
  for (int k = 2; k + 1 < kFirstLarge; ++k)
    product = select(whole > x.like(k), product * (t + x.like(k)), product);
  const Reg is_large = x.like(kFirstLarge) <= whole;
  const Reg logarithm = log(select(is_large, x, product));

  const Reg slope =
      polynomial(t,
                 {0.422784335, 0.322467018, -0.0673522942, 0.0205816258, -0.00738591811,
                  0.00287886489, -0.00118750515, 0.000570261381, -0.000250516214},
                 {0.42278433509846713, 0.3224670334241132, -0.067352301053195632,
                  0.020580808427783429, -0.0073855510289358344, 0.0028905103308628066,
                  -0.0011927539009881029, 0.00050966951973644553, -0.00022315497763815512,
                  9.9457615724914854e-05, -4.4923725942272593e-05, 2.050602935445374e-05,
                  -9.4562967813428083e-06, 4.3828103678717695e-06, -1.9742888679231069e-06,
                  9.2439209866049842e-07, -5.8115107051799591e-07, 2.7464774778451018e-07});
  const Reg small = fma(t, slope, select(whole < x.like(2), negated(logarithm), logarithm));

  const Reg inverse = one / at_least(x, one);
  const Reg series =
      polynomial(inverse * inverse, {0.0833333021, -0.00276376805},
                 {0.083333333333333259, -0.0027777777774522284, 0.00079365057978427681,
                  -0.00059518640824941598, 0.00083604462671700054, -0.001619761981174774});
  const Reg rest = fma(inverse, series, x.like((std::log(2 * std::numbers::pi) - 1) / 2));
  return select(is_large, fma(x - x.like(0.5), logarithm - one, rest), small);
}

}  // namespace

Reg lgamma(Reg x) {
  KernelBuilder& b = *x.builder;
  const Reg is_lower = x <= x.like(-0.5);
  const Local result = b.local(lgamma_of_upper(select(is_lower, negated(x), x)), x.width);
  b.branch(b.any_lane(is_lower), [&] {
    // gamma(x) gamma(-x) = -pi / (x sin(pi x))
    const Reg t = magnitude(x - nearest_whole(x));
    const Reg sine =
        t * polynomial(t * t, {0.999999996, -1.64493321, 0.811714843, -0.190441753, 0.0247186446},
                       {1, -1.6449340668482264, 0.81174242528333929, -0.19075182412149616,
                        0.026147847805550961, -0.0023460808954639607, 0.00014842784141891029,
                        -6.9720996608511992e-06, 2.4502943624559787e-07});
    const Reg reflected = negated(log(sine * negated(x)) + result.get());
    result.set(select(is_lower, select(t > t.like(0), reflected, t.like(kInfinity)), result.get()));
  });
  return result.get();
}

}  // namespace wootz::math
