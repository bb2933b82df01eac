// Complex numbers made from their parts, and taken apart. For the other operators that take them,
// see `Complex` in aten/properties.h.
#include "tensor/complex.h"

#include <numbers>

#include "aten/eager_release.h"
#include "aten/families/families.h"

namespace wootz::ops {
namespace {

Tensor require_complex(Tensor z) {
  require(is_complex(z.dtype()), "the tensor must be complex");
  return z;
}

Tensor angle(Tensor x) {
  if (is_complex(x.dtype())) return apply(ScalarOp::Atan2, x.imag(), x.real());
  const Tensor is_negative = eager_release() < Release{2, 16} ? x < 0 : sign_bit(x);
  return where(is_nan(x), x, where(is_negative, std::numbers::pi, full_like(x, 0)));
}

Tensor adjoint(Tensor x) { return conjugate(x.rank() == 0 ? x : x.transpose(-2, -1)); }

}  // namespace

void declare_complex(Family& ops) {
  ops.all_with(Complex::AsWritten);
  constexpr auto kComplex = "t(3, 19) + 1j * t(3, 19)";
  const std::string either = format("; {}", kComplex);
  ops.add("complex(Tensor real, Tensor imag) -> Tensor", from_parts, "; imag=t(19)");
  ops.add("polar(Tensor abs, Tensor angle) -> Tensor", polar);
  ops.add("view_as_complex(Tensor(a) self) -> Tensor(a)", as_complex,
          "t(3, 19, 2); t(2); t(5, 4)[:, 2:]");
  ops.add(
      "view_as_real(Tensor(a) self) -> Tensor(a)",
      [](Tensor z) { return as_real(require_complex(z)); }, kComplex);
  ops.add("real(Tensor(a) self) -> Tensor(a)", [](Tensor x) { return x.real(); }, either);
  ops.add(
      "imag(Tensor(a) self) -> Tensor(a)", [](Tensor z) { return require_complex(z).imag(); },
      kComplex);
  ops.add("angle(Tensor self) -> Tensor", Compute::Floating, angle, either + "; edges(3, 19)");
  ops.add("isreal(Tensor self) -> Tensor", [](Tensor x) { return ~truth(x.imag()); }, either);

  ops.add("conj(Tensor(a) self) -> Tensor(a)", conjugate, either);
  ops.add("_conj(Tensor(a) self) -> Tensor(a)", conjugate, kComplex);
  ops.add("conj_physical(Tensor self) -> Tensor", conjugate, either).aliases(Aliasing::IfUnchanged);
  ops.add("_conj_physical(Tensor self) -> Tensor", conjugate, kComplex);
  ops.add(
      "_neg_view(Tensor(a) self) -> Tensor(a)", [](Tensor x) { return -x; }, "t(3, 19).float()");
  for (const char* name : {"adjoint", "mH", "matrix_H"})
    ops.add(format("{}(Tensor(a) self) -> Tensor(a)", name), adjoint, either);
}

}  // namespace wootz::ops
