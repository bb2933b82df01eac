// Padding with a constant, or with a tensor's own elements.
#include "aten/families/families.h"
#include "tensor/addressing.h"

namespace wootz::ops {
namespace {

/// ATen lists padding from the last axis backwards, as (before, after) pairs.
void require_pairs(Tensor x, const Shape& padding) {
  require(padding.size() % 2 == 0 && std::ssize(padding) / 2 <= x.rank(),
          "the padding must be pairs, at most one for each axis");
}

Tensor constant_pad(Tensor x, const Shape& padding, Tensor value) {
  require_pairs(x, padding);
  const std::optional<Scalar> constant = value.constant();
  if (!constant) fail(ErrorKind::NotImplemented, "the value to pad with must be fixed");
  Shape before;
  Shape after;
  for (size_t i = padding.size(); i > 0; i -= 2) {
    before.push_back(max(padding[i - 2], 0));
    after.push_back(max(padding[i - 1], 0));
  }
  Tensor result = pad_last(x, before, after, *constant);
  // Negative padding crops.
  for (int i = 0; i < std::ssize(before); ++i) {
    const Sym& first = padding[2 * static_cast<size_t>(i)];
    const Sym length = x.size(-1 - i) + first + padding[2 * i + 1];
    check(x.graph(), less_equal(0, length), "the padding crops more than there is");
    result = result.slice(-1 - i, max(first, 0) - first, length);
  }
  return result;
}

enum class Border : uint8_t { Reflect, Replicate, Wrap };

template <Border Mode>
Tensor pad_with_border(Tensor x, const Shape& padding) {
  require_pairs(x, padding);
  for (size_t i = 0; i < padding.size(); i += 2) {
    const int axis = x.rank() - 1 - static_cast<int>(i / 2);
    const Sym size = x.size(axis);
    const Sym widest = max(padding[i], padding[i + 1]);
    Shape shape = x.shape();
    shape[axis] = padding[i] + size + padding[i + 1];
    check(x.graph(), logical_and(less(0, size), less_equal(0, shape[axis])), "dim {} is empty",
          axis);
    Index position = coordinates(shape);
    const Sym source = position[axis] - padding[i];
    if constexpr (Mode == Border::Reflect) {
      check(x.graph(), less(widest, size), "the padding must be less than the size of dim {}",
            axis);
      const Sym mirrored = max(source, -source);
      position[axis] = min(mirrored, 2 * (size - 1) - mirrored);
    } else if constexpr (Mode == Border::Replicate) {
      position[axis] = min(max(source, 0), size - 1);
    } else {
      check(x.graph(), less_equal(widest, size), "the padding wraps around dim {} more than once",
            axis);
      position[axis] = mod(source, size);
    }
    x = x.view(shape, position);
  }
  return x;
}

/// Negative padding crops first, so that only what is left wraps around.
Tensor circular_pad(Tensor x, const Shape& padding) {
  Shape cropped;
  Shape added;
  for (const Sym& amount : padding) {
    cropped.push_back(min(amount, 0));
    added.push_back(max(amount, 0));
  }
  return pad_with_border<Border::Wrap>(constant_pad(x, cropped, 0), added);
}

Tensor pad(Tensor x, const Shape& padding, std::string_view mode, MaybeTensor value) {
  if (mode == "constant") return constant_pad(x, padding, value.value_or(0));
  if (mode == "reflect") return pad_with_border<Border::Reflect>(x, padding);
  if (mode == "replicate") return pad_with_border<Border::Replicate>(x, padding);
  require(mode == "circular", "the mode must be 'constant', 'reflect', 'replicate' or 'circular'");
  return circular_pad(x, padding);
}

/// Adds each element of the gradient to the one that it was copied from.
template <Border Mode>
Tensor border_backward(Tensor gradient, Tensor x, const Shape& padding) {
  require_pairs(x, padding);
  for (size_t i = 0; i < padding.size(); i += 2) {
    const int axis = gradient.axis(-1 - static_cast<int>(i / 2));
    const Tensor sources =
        pad_with_border<Mode>(arange(x.graph(), x.size(axis)), {padding[i], padding[i + 1]});
    Shape shape = gradient.shape();
    shape[axis] = x.size(axis);
    const Tensor zeros = full(x.graph(), gradient.dtype(), shape, 0);
    gradient = Selection::slices(zeros, axis, sources).write(zeros, gradient, ScalarOp::Add);
  }
  return gradient;
}

template <Border Mode>
void declare_border(Family& ops, std::string_view name) {
  const auto with_rank = [&](int rank, std::string_view padded, std::string_view rest) {
    ops.add(format("{}_pad{}d(Tensor self, SymInt[{}] padding) -> Tensor", name, rank, 2 * rank),
            pad_with_border<Mode>, rest)
        .with(Complex::ByParts);
    ops.add(format("{}_pad{}d_backward(Tensor grad_output, Tensor self, SymInt[{}] padding) -> "
                   "Tensor",
                   name, rank, 2 * rank),
            Compute::Widened, border_backward<Mode>, format("{}, {}", padded, rest));
  };
  with_rank(1, "t(3, 24)", "t(3, 19), [4, 1]");
  with_rank(2, "t(2, 7, 8)", "t(2, 4, 5), [1, 2, 3, 0]");
  with_rank(3, "t(1, 5, 4, 6)", "t(1, 3, 3, 3), [1, 2, 0, 1, 2, 0]");
}

}  // namespace

void declare_padding(Family& ops) {
  ops.add("pad(Tensor self, SymInt[] pad, str mode='constant', float? value=None) -> Tensor", pad,
          "pad=[1, 2]; pad=[0, 3, 1, 0], value=1.0; pad=[2, 3], mode='reflect'; pad=[2, -1], "
          "mode='replicate'; t(1, 2, 4, 5), [1, 2, 3, -1], 'circular'")
      .with(Complex::ByParts);
  ops.add("constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0) -> Tensor", constant_pad,
          "pad=[-2, 3, 1, -1], value=1")
      .with(Complex::ByParts);
  declare_border<Border::Reflect>(ops, "reflection");
  declare_border<Border::Replicate>(ops, "replication");
}

}  // namespace wootz::ops
