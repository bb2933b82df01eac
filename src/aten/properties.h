// What an operator's declaration says of it, beyond its schema and its lowering.
#pragma once

#include <cstdint>

namespace wootz::ops {

/// What is done to the dtypes around a lowering.
enum class Compute : uint8_t {
  AsGiven,
  /// The tensors take the result type of all tensors and Scalars; a half type computes in float32.
  Promoted,
  /// As `Promoted`, but integers and bools give the default dtype.
  Floating,
  /// Each half tensor computes in float32, and float results take the dtype of the first float.
  Widened,
  /// As `Widened`, and autocast lowers the precision of its operands.
  Contraction,
};

/// Whether the results share memory with the first argument in eager PyTorch.
enum class Aliasing : uint8_t {
  Never,
  Always,
  /// As `reshape`, `contiguous` and `to`: unless strides, dtype or `copy=True` demand a copy.
  UnlessCopied,
  /// As `dropout`: if the lowering gives its first argument back as it is. Or, as
  /// `broadcast_tensors`, where it gives a view of each of its `tensors`.
  IfUnchanged,
  /// As `as_strided`: the lowering gets the whole storage, flat, in place of its first argument.
  Storage,
};

/// How it extends to complex numbers. Most lowerings never see one, but are run on the parts.
enum class Complex : uint8_t {
  Refused,
  /// The lowering is written in Tensor's own arithmetic, which holds for complex numbers.
  AsWritten,
  /// f(a + bi) = f(a) + f(b)i, for an operator that moves elements or adds them up.
  ByParts,
  /// It makes real numbers, whatever dtype they are given.
  RealValued,
  /// A product that is linear in each tensor, plus a bias: a real one for each choice of parts.
  Multilinear,
  /// `beta * self + alpha * product`.
  AddedProduct,
  /// As Multilinear, with the conjugate of the first argument.
  ConjugatedProduct,
  OfMagnitudes,
  /// Only whether each element is zero matters.
  OfTruths,
  Variance,
  Deviation,
  Product,
  CumulativeProduct,
  TanhGradient,
  SigmoidGradient,
};

enum class Trait : uint8_t {
  /// It takes its operands element by element, after broadcasting them.
  Elementwise,
  /// It leaves alone the axes that its `dim` does not name.
  AlongDims,
  /// With no `dim`, a result of rank 0 is over all elements, whatever their axes.
  Reduction,
  /// Only the elements of its first argument matter, and not how many axes they have.
  IgnoresRank,
  /// It only changes how the elements of `self` are arranged, as a view or a copy of one.
  Rearranges,
  /// The result is `self`, with `src` written to a view of it.
  WritesToView,
  /// It does no arithmetic, and so takes 8-bit floats.
  TakesFloat8,
  /// The lowering gets the first argument's eager layout as one more argument.
  TakesLayout,
  /// It is Python's arithmetic on sizes and numbers, which an export's guards may call.
  OnNumbers,
  /// It takes a seed.
  Random,
  /// A float result from no float operand has the default dtype.
  ShowsDefaultDType,
  /// It compares integers with a float number in the default dtype.
  Compares,
};

}  // namespace wootz::ops
