// Copies, and changes of dtype. Devices and memory formats are the compiler's to choose.
#include "ops/complex.h"
#include "ops/families/families.h"

namespace wootz::ops {
namespace {

Tensor same(Tensor x) { return x; }

Tensor convert(Tensor x, std::optional<DType> dtype) { return x.to(dtype.value_or(x.dtype())); }

Tensor convert_like(Tensor x, Tensor other) { return x.to(other.dtype()); }

Tensor reinterpret(Tensor x, DType dtype) {
  if (dtype == x.dtype()) return x;
  if (is_complex(x.dtype())) return reinterpret(as_real(x).flatten(-2, -1), dtype);
  if (is_complex(dtype)) {
    const Tensor parts = reinterpret(x, part_dtype(dtype));
    return as_complex(parts.unflatten(-1, {floor_div(parts.size(-1), 2), 2}));
  }
  support_only(size_in_bits(dtype) == size_in_bits(x.dtype()), "{} cannot be viewed as {}",
               x.dtype(), dtype);
  return x.wrap(x.graph().bitcast(x.value(), dtype));
}

}  // namespace

void declare_conversions(Family& ops) {
  using enum Aliasing;
  ops.add("clone(Tensor self, *, MemoryFormat? memory_format=None) -> Tensor", same);
  ops.add("lift_fresh_copy(Tensor self) -> Tensor", same);
  ops.add("copy(Tensor self, Tensor src, bool non_blocking=False) -> Tensor", full_like,
          "src=t(19); src=index(9, 3, 1)");
  ops.add(
      "_to_copy(Tensor self, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, "
      "bool? pin_memory=None, bool non_blocking=False, MemoryFormat? memory_format=None) -> Tensor",
      convert,
      "; dtype=float64; dtype=float16; dtype=bfloat16; dtype=int32; edges(3, 19), "
      "dtype=torch.bool");
  ops.add(
         "to.dtype(Tensor(a) self, ScalarType dtype, bool non_blocking=False, bool copy=False, "
         "MemoryFormat? memory_format=None) -> Tensor(a)",
         convert, "dtype=float32; dtype=int64")
      .aliases(UnlessCopied);
  ops.add(
         "to.dtype_layout(Tensor(a) self, *, ScalarType? dtype=None, Layout? layout=None, Device? "
         "device=None, bool? pin_memory=None, bool non_blocking=False, bool copy=False, "
         "MemoryFormat? memory_format=None) -> Tensor(a)",
         convert, "; dtype=float64")
      .aliases(UnlessCopied);
  ops.add(
         "to.device(Tensor(a) self, Device device, ScalarType dtype, bool non_blocking=False, bool "
         "copy=False, MemoryFormat? memory_format=None) -> Tensor(a)",
         [](Tensor x, Ignored /*device*/, DType dtype) { return x.to(dtype); },
         "device='cpu', dtype=float64")
      .aliases(UnlessCopied);
  ops.add(
         "to.other(Tensor(a) self, Tensor other, bool non_blocking=False, bool copy=False, "
         "MemoryFormat? memory_format=None) -> Tensor(a)",
         convert_like, "other=index(3, 2)")
      .aliases(UnlessCopied);
  ops.add("type_as(Tensor self, Tensor other) -> Tensor", convert_like, "other=mask(2)")
      .aliases(UnlessCopied);
  ops.add("prims::convert_element_type(Tensor a, ScalarType dtype) -> Tensor", convert,
          "dtype=float64");
  ops.add("view.dtype(Tensor(a) self, ScalarType dtype) -> Tensor(a)", reinterpret,
          "t(3, 19).float(), int32; t(3, 4).float(), torch.cfloat; t(3, 4).cfloat(), float32");
}

}  // namespace wootz::ops
