// Convolutions, plain and transposed, and the unfolding of images into columns.

#include <algorithm>
#include <functional>

#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/window.h"

namespace wootz::ops {
namespace {

int spatial_rank(Tensor weight) {
  require(weight.rank() >= 3, "the weight must have at least three axes");
  return weight.rank() - 2;
}

/// A plain sum of products: the matrix kernels take only floats.
Tensor convolve_integers(Tensor x, Tensor weight, const prim::Convolution& attributes) {
  const int rank = spatial_rank(weight);
  x = pad_last(x, Shape(attributes.pad_before.begin(), attributes.pad_before.end()),
               Shape(attributes.pad_after.begin(), attributes.pad_after.end()), 0);
  // [batch, outputs, places..., inputs of a group, taps...]
  Shape shape{x.size(0), weight.size(0)};
  for (int d = 0; d < rank; ++d) {
    const Sym reach = (weight.size(d + 2) - 1) * attributes.dilation[d] + 1;
    shape.push_back(floor_div(x.size(d + 2) - reach, attributes.stride[d]) + 1);
  }
  shape.insert(shape.end(), weight.shape().begin() + 1, weight.shape().end());
  const Index at = coordinates(shape);
  Index tap(at.begin() + rank + 2, at.end());
  const Sym group = floor_div(at[1], max(floor_div(weight.size(0), attributes.groups), 1));
  Index pixel{at[0], group * weight.size(1) + tap[0]};
  for (int d = 0; d < rank; ++d)
    pixel.push_back(at[d + 2] * attributes.stride[d] + tap[d + 1] * attributes.dilation[d]);
  tap.insert(tap.begin(), at[1]);
  const Axes summed = axis_range(rank + 2, 2 * rank + 3);
  return (x.view(shape, pixel) * weight.view(shape, tap)).sum(summed).squeeze(summed);
}

Tensor convolve(Tensor x, Tensor weight, const prim::Convolution& attributes) {
  GraphBuilder& graph = x.graph();
  support_only(is_static(weight.shape()), "the weight's shape must be fixed");
  require(x.dtype() == weight.dtype(), "the input and the weight must have one dtype");
  require(attributes.groups > 0 && mod(weight.size(0), attributes.groups) == 0,
          "the groups must divide the output channels");
  Shape shape = x.shape();
  shape[1] = weight.size(1) * attributes.groups;
  check(graph, equal(x.size(1), shape[1]), "the input must have {} channels", shape[1]);
  for (int d = 0; d < spatial_rank(weight); ++d) {
    const Sym reach = (weight.size(d + 2) - 1) * attributes.dilation[d];
    check(graph, less(reach, x.size(d + 2) + attributes.pad_before[d] + attributes.pad_after[d]),
          "the kernel is larger than the padded input");
  }
  x = x.view(shape, coordinates(shape));
  if (!is_floating(x.dtype())) return convolve_integers(x, weight, attributes);
  return x.wrap(graph.convolution(x.value(), weight.value(), attributes));
}

/// Gives `x` a batch axis if it has none, and adds the bias.
template <class Convolve>
Tensor batched(Tensor x, Tensor weight, MaybeTensor bias, const Convolve& convolve_batch) {
  const bool has_batch = x.rank() == weight.rank();
  require(has_batch || x.rank() + 1 == weight.rank(), "the input's rank does not fit the weight's");
  Tensor result = convolve_batch(has_batch ? x : x.unsqueeze(0));
  if (bias) result = result + bias->along(1, result.rank());
  return has_batch ? result : result.squeeze({0});
}

Tensor conv(Tensor x, Tensor weight, MaybeTensor bias, const Ints& stride, const Ints& padding,
            const Ints& dilation, int64_t groups) {
  const int rank = spatial_rank(weight);
  const Ints both_sides = for_each_axis(padding, rank, "padding", 0);
  return batched(x, weight, bias, [&](Tensor batch) {
    return convolve(batch, weight,
                    {for_each_axis(stride, rank, "stride", 1),
                     for_each_axis(dilation, rank, "dilation", 1), both_sides, both_sides, groups});
  });
}

Tensor conv_named_padding(Tensor x, Tensor weight, MaybeTensor bias, const Ints& stride,
                          std::string_view padding, const Ints& dilation, int64_t groups) {
  if (padding == "valid") return conv(x, weight, bias, stride, {0}, dilation, groups);
  require(padding == "same", "the padding must be 'valid' or 'same'");
  const int rank = spatial_rank(weight);
  prim::Convolution attributes{for_each_axis(stride, rank, "stride", 1),
                               for_each_axis(dilation, rank, "dilation", 1),
                               {},
                               {},
                               groups};
  for (int d = 0; d < rank; ++d) {
    const int64_t total = ((weight.size(d + 2) - 1) * attributes.dilation[d]).offset();
    attributes.pad_before.push_back(total / 2);
    attributes.pad_after.push_back(total - total / 2);
  }
  return batched(x, weight, bias,
                 [&](Tensor batch) { return convolve(batch, weight, attributes); });
}

constexpr size_t kMostConvolutions = 4096;

/// The outputs of one run of phases for each axis, as [batch, channels, phases..., places...]. They
/// are one ordinary convolution with more channels. Each axis gains `growth` places.
Tensor convolve_phases(Tensor x, Tensor weight, int64_t groups, const std::vector<Phases>& runs,
                       const Ints& growth) {
  const int rank = spatial_rank(weight);
  const Sym group_inputs = floor_div(weight.size(0), groups);
  const Sym group_outputs = weight.size(1);
  Shape phases;
  for (const Phases& run : runs) phases.emplace_back(run.count);
  const Sym phase_count = element_count(phases);
  Shape shape{x.size(0), group_outputs * groups};
  shape.insert(shape.end(), phases.begin(), phases.end());
  for (int d = 0; d < rank; ++d) shape.push_back(x.size(d + 2) + growth[d]);
  if (std::ranges::count(runs, 0, &Phases::taps) > 0) return full(x.graph(), x.dtype(), shape, 0);

  prim::Convolution attributes{.stride = Ints(rank, 1), .groups = groups};
  Shape kernel_shape{shape[1] * phase_count, group_inputs};
  for (int d = 0; d < rank; ++d) {
    kernel_shape.emplace_back(runs[d].taps);
    attributes.dilation.push_back(runs[d].dilation);
    attributes.pad_before.push_back(runs[d].delay + (runs[d].taps - 1) * runs[d].dilation);
    attributes.pad_after.push_back(growth[d] - runs[d].delay);
  }
  Index tap = coordinates(kernel_shape);
  const Index phase = delinearize(mod(tap[0], phase_count), phases);
  const Sym channel = floor_div(tap[0], phase_count);
  tap[0] = floor_div(channel, group_outputs) * group_inputs + tap[1];
  tap[1] = mod(channel, group_outputs);
  for (int d = 0; d < rank; ++d) {
    tap[d + 2] = (runs[d].taps - 1 - tap[d + 2]) * runs[d].tap_step + runs[d].first_tap + phase[d];
  }

  Index position = coordinates(shape);
  for (int d = 0; d < rank; ++d) position[1] = position[1] * phases[d] + position[d + 2];
  position.erase(position.begin() + 2, position.begin() + 2 + rank);
  return convolve(x, weight.view(kernel_shape, tap), attributes).view(shape, position);
}

/// Each phase of the stride sees only some of the taps. Filling in zeros for the others would waste
/// work, and spread a NaN or an infinity to outputs that never read it.
Tensor convolve_transposed(Tensor x, Tensor weight, const Ints& stride, const Ints& padding,
                           const Ints& output_padding, const Ints& dilation, int64_t groups) {
  const int rank = spatial_rank(weight);
  support_only(is_static(weight.shape()), "the weight's shape must be fixed");
  require(groups > 0 && mod(weight.size(0), groups) == 0,
          "the groups must divide the input channels");
  Shape shape{x.size(0), weight.size(1) * groups};
  Ints growth;
  std::vector<std::vector<Phases>> runs;
  size_t convolutions = 1;
  for (int d = 0; d < rank; ++d) {
    require(weight.size(d + 2) != 0, "the kernel must not be empty");
    const Sym reach = (weight.size(d + 2) - 1) * dilation[d] + 1;
    growth.push_back(ceil_div(reach + output_padding[d], stride[d]).offset() - 1);
    shape.push_back((x.size(d + 2) - 1) * stride[d] - 2 * padding[d] + reach + output_padding[d]);
    check(x.graph(), less(0, shape.back()), "the padding leaves no output");
    runs.push_back(phases_of(weight.size(d + 2).offset(), stride[d], dilation[d]));
    convolutions *= runs.back().size();
    support_only(convolutions <= kMostConvolutions,
                 "its stride and dilation make it more than {} convolutions", kMostConvolutions);
  }

  std::vector<Phases> chosen;
  const std::function<Tensor(int)> from_axis = [&](int d) {
    if (d == rank) return convolve_phases(x, weight, groups, chosen, growth);
    Tensors parts;
    for (const Phases& run : runs[d]) {
      chosen.push_back(run);
      parts.push_back(from_axis(d + 1));
      chosen.pop_back();
    }
    return parts.size() == 1 ? parts[0] : concat(parts, d + 2);
  };

  const Index at = coordinates(shape);
  Index position{at[0], at[1]};
  for (int d = 0; d < rank; ++d) position.push_back(mod(at[d + 2] + padding[d], stride[d]));
  for (int d = 0; d < rank; ++d) position.push_back(floor_div(at[d + 2] + padding[d], stride[d]));
  return from_axis(0).view(shape, position);
}

Tensor conv_transpose(Tensor x, Tensor weight, MaybeTensor bias, const Ints& stride,
                      const Ints& padding, const Ints& output_padding, int64_t groups,
                      const Ints& dilation) {
  const int rank = spatial_rank(weight);
  return batched(x, weight, bias, [&](Tensor batch) {
    return convolve_transposed(batch, weight, for_each_axis(stride, rank, "stride", 1),
                               for_each_axis(padding, rank, "padding", 0),
                               for_each_axis(output_padding, rank, "output_padding", 0),
                               for_each_axis(dilation, rank, "dilation", 1), groups);
  });
}

Tensor convolution(Tensor x, Tensor weight, MaybeTensor bias, const Ints& stride,
                   const Ints& padding, const Ints& dilation, bool transposed,
                   const Ints& output_padding, int64_t groups) {
  return transposed
             ? conv_transpose(x, weight, bias, stride, padding, output_padding, groups, dilation)
             : conv(x, weight, bias, stride, padding, dilation, groups);
}

/// [..., C, H, W] as [..., C * window, places].
Tensor columns_of(Tensor x, const Window& window, Scalar fill) {
  return window.slide(x, fill).flatten(-4, -3).move_axis(-3, -1).flatten(-4, -2);
}

Tensor im2col(Tensor x, const Ints& size, const Ints& dilation, const Ints& padding,
              const Ints& stride) {
  return columns_of(x, Window(2, size, stride, padding, dilation), 0);
}

/// Adds each element to the pixel that `im2col` would take it from. Padding goes to a spare pixel.
Tensor col2im(Tensor x, const Shape& image, const Ints& size, const Ints& dilation,
              const Ints& padding, const Ints& stride) {
  require(image.size() == 2 && x.rank() >= 2,
          "expected two sizes, and an input with two axes or more");
  check(x.graph(), less_equal(0, min(image[0], image[1])), "a size is negative");
  const Sym pixels = element_count(image);
  const Tensor numbered = arange(x.graph(), pixels).reshape({1, image[0], image[1]}) + 1;
  const Tensor place = columns_of(numbered, Window(2, size, stride, padding, dilation), 0);
  const Tensor columns = x.unflatten(-2, {floor_div(x.size(-2), place.size(0)), place.size(0)});
  Shape shape(columns.shape().begin(), columns.shape().end() - 2);
  shape.push_back(pixels + 1);
  const Tensor zeros = full(x.graph(), x.dtype(), shape, 0);
  return Selection::slices(zeros, -1, place)
      .write(zeros, columns, ScalarOp::Add)
      .slice(-1, 1, pixels)
      .unflatten(-1, image);
}

}  // namespace

void declare_convolution(Family& ops) {
  using enum Compute;
  ops.add(
         "conv1d(Tensor input, Tensor weight, Tensor? bias=None, SymInt[1] stride=1, SymInt[1] "
         "padding=0, SymInt[1] dilation=1, SymInt groups=1) -> Tensor",
         Contraction, conv,
         "t(2, 3, 19), t(4, 3, 3), t(4), [2], [1]; t(4, 9), t(4, 1, 2), None, [1], [0], [3], 4")
      .with(Complex::Multilinear);
  ops.add(
         "conv2d(Tensor input, Tensor weight, Tensor? bias=None, SymInt[2] stride=1, SymInt[2] "
         "padding=0, SymInt[2] dilation=1, SymInt groups=1) -> Tensor",
         Contraction, conv,
         "t(2, 3, 7, 9), t(5, 3, 3, 3), t(5), padding=[1]; t(1, 4, 8, 7), t(6, 2, 3, 2), None, [2, "
         "1], [0, 2], [1, 2], 2; t(1, 5, 4, 4), t(19, 5, 1, 1)")
      .with(Complex::Multilinear);
  ops.add(
         "conv3d(Tensor input, Tensor weight, Tensor? bias=None, SymInt[3] stride=1, SymInt[3] "
         "padding=0, SymInt[3] dilation=1, SymInt groups=1) -> Tensor",
         Contraction, conv, "t(1, 2, 4, 5, 6), t(3, 2, 2, 3, 3), t(3), [1, 2, 1], [1, 0, 1]")
      .with(Complex::Multilinear);
  ops.add(
         "conv1d.padding(Tensor input, Tensor weight, Tensor? bias=None, SymInt[1] stride=1, str "
         "padding='valid', SymInt[1] dilation=1, SymInt groups=1) -> Tensor",
         Contraction, conv_named_padding, "t(2, 3, 9), t(4, 3, 4), padding='same'")
      .with(Complex::Multilinear);
  ops.add(
         "conv2d.padding(Tensor input, Tensor weight, Tensor? bias=None, SymInt[2] stride=1, str "
         "padding='valid', SymInt[2] dilation=1, SymInt groups=1) -> Tensor",
         Contraction, conv_named_padding,
         "t(1, 2, 6, 7), t(3, 2, 2, 3), t(3), padding='same', dilation=[1, 2]")
      .with(Complex::Multilinear);
  ops.add(
         "conv3d.padding(Tensor input, Tensor weight, Tensor? bias=None, SymInt[3] stride=1, str "
         "padding='valid', SymInt[3] dilation=1, SymInt groups=1) -> Tensor",
         Contraction, conv_named_padding, "t(1, 2, 3, 4, 4), t(2, 2, 2, 2, 2), padding='valid'")
      .with(Complex::Multilinear);
  ops.add(
         "conv_transpose1d(Tensor input, Tensor weight, Tensor? bias=None, SymInt[1] stride=1, "
         "SymInt[1] padding=0, SymInt[1] output_padding=0, SymInt groups=1, SymInt[1] dilation=1) "
         "-> "
         "Tensor",
         Contraction, conv_transpose,
         "t(2, 3, 7), t(3, 4, 8), t(4), [4], [2]; t(3, 5), t(3, 2, 2), None, [3], [0], [2]")
      .with(Complex::Multilinear);
  ops.add(
         "conv_transpose2d.input(Tensor input, Tensor weight, Tensor? bias=None, SymInt[2] "
         "stride=1, "
         "SymInt[2] padding=0, SymInt[2] output_padding=0, SymInt groups=1, SymInt[2] dilation=1) "
         "-> "
         "Tensor",
         Contraction, conv_transpose,
         "t(1, 4, 4, 5), t(4, 3, 3, 2), t(6), [2, 1], [1, 0], [1, 0], 2, [1, 2]; t(2, 3, 3, 3), "
         "t(3, "
         "2, 2, 2), stride=[2, 2]")
      .with(Complex::Multilinear);
  ops.add(
         "conv_transpose3d.input(Tensor input, Tensor weight, Tensor? bias=None, SymInt[3] "
         "stride=1, "
         "SymInt[3] padding=0, SymInt[3] output_padding=0, SymInt groups=1, SymInt[3] dilation=1) "
         "-> "
         "Tensor",
         Contraction, conv_transpose, "t(1, 2, 2, 3, 3), t(2, 2, 2, 3, 2), stride=[2, 2, 1]")
      .with(Complex::Multilinear);
  ops.add(
         "convolution(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, SymInt[] "
         "padding, "
         "SymInt[] dilation, bool transposed, SymInt[] output_padding, SymInt groups) -> Tensor",
         Contraction, convolution,
         "t(1, 2, 6, 5), t(4, 1, 3, 3), t(4), [1, 1], [1, 1], [1, 1], False, [0, 0], 2; t(1, 2, "
         "6), "
         "t(2, 3, 3), t(3), [2], [1], [1], True, [1], 1")
      .with(Complex::Multilinear);
  ops.add(
         "im2col(Tensor self, int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride) "
         "-> "
         "Tensor",
         im2col, "t(2, 3, 6, 7), [2, 3], [1, 2], [1, 0], [2, 1]")
      .with(Complex::ByParts);
  ops.add(
         "col2im(Tensor self, SymInt[2] output_size, int[2] kernel_size, int[2] dilation, int[2] "
         "padding, int[2] stride) -> Tensor",
         col2im, "t(2, 18, 12), [6, 7], [2, 3], [1, 2], [1, 0], [2, 1]")
      .with(Complex::ByParts);
}

}  // namespace wootz::ops
