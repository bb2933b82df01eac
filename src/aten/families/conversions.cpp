// Copies, and changes of dtype. Devices and memory formats are the compiler's to choose.
#include "aten/families/families.h"
#include "tensor/complex.h"
#include "tensor/elementwise.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

Tensor same(Tensor x) { return x; }

Tensor convert(Tensor x, std::optional<DType> dtype) { return x.to(dtype.value_or(x.dtype())); }

Tensor convert_like(Tensor x, Tensor other) { return x.to(other.dtype()); }

Tensor bitcast(Tensor x, DType dtype) { return x.wrap(x.graph().bitcast(x.value(), dtype)); }

DType word_of(DType dtype) {
  switch (size_in_bits(dtype)) {
    case 8: return DType::UInt8;
    case 16: return DType::UInt16;
    case 32: return DType::UInt32;
    default: return DType::UInt64;
  }
}

/// Each unsigned word as several narrower ones along the last axis, the lowest first.
Tensor split_words(Tensor words, DType narrow) {
  const int bits = size_in_bits(narrow);
  const Shape count{size_in_bits(words.dtype()) / bits};
  const Tensor shifts = iota(words.graph(), count, coordinates(count)[0] * bits).to(words.dtype());
  return apply(ScalarOp::ShiftRight, words.unsqueeze(-1), shifts).to(narrow).flatten(-2, -1);
}

/// The inverse of `split_words`.
Tensor join_words(Tensor words, DType wide) {
  const int bits = size_in_bits(words.dtype());
  const int count = size_in_bits(wide) / bits;
  const Tensor parts = words.to(wide).unflatten(-1, {floor_div(words.size(-1), count), count});
  Tensor joined = parts.select(-1, 0);
  for (int i = 1; i < count; ++i)
    joined = joined | apply(ScalarOp::ShiftLeft, parts.select(-1, i), i * bits);
  return joined;
}

Tensor reinterpret(Tensor x, DType dtype) {
  if (dtype == x.dtype()) return x;
  if (is_complex(x.dtype())) return reinterpret(as_real(x).flatten(-2, -1), dtype);
  if (is_complex(dtype)) {
    const Tensor parts = reinterpret(x, part_dtype(dtype));
    return as_complex(parts.unflatten(-1, {floor_div(parts.size(-1), 2), 2}));
  }
  if (size_in_bits(dtype) == size_in_bits(x.dtype())) return bitcast(x, dtype);
  support_only(size_in_bits(dtype) >= 8, "{} cannot be viewed as {}", x.dtype(), dtype);
  require(x.rank() > 0, "a {} of rank 0 cannot be viewed as {}, which has another size", x.dtype(),
          dtype);
  const auto regroup = size_in_bits(dtype) < size_in_bits(x.dtype()) ? split_words : join_words;
  return bitcast(regroup(bitcast(x, word_of(x.dtype())), word_of(dtype)), dtype);
}

/// The exclusive or of the elements' bits, in the widest type of their kind.
Tensor hash(Tensor x, const Ints& dims, bool keepdim, int64_t mode) {
  require(mode == 0, "the only mode is 0");
  const Axes axes = reduced_axes(x, dims);
  const Tensor bits =
      bitcast(x.to(is_floating(x.dtype()) ? DType::Float64 : DType::Int64), DType::UInt64);
  return bits.reduce(ReduceOp::Xor, axes).squeeze(keepdim ? Axes() : axes);
}

}  // namespace

void declare_conversions(Family& ops) {
  using enum Aliasing;
  ops.all_with(Trait::Elementwise, Trait::TakesFloat8, Complex::AsWritten);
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
  ops.add("hash_tensor(Tensor self, int[1] dim=[], *, bool keepdim=False, int mode=0) -> Tensor",
          hash, "; dim=[1], keepdim=True")
      .without(Trait::Elementwise)
      .with(Complex::Refused);
  ops.add("view.dtype(Tensor(a) self, ScalarType dtype) -> Tensor(a)", reinterpret,
          "t(3, 19).float(), int32; t(3, 4).float(), torch.cfloat; t(3, 4).cfloat(), float32; "
          "t(3, 19).float(), torch.uint8; t(5).double(), torch.int16; t(3, 20).half(), int64; "
          "index(200, 2, 8).byte(), int32");
}

}  // namespace wootz::ops
