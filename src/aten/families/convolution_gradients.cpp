// The backward form of convolution: convolutions for the input, a matrix product for the weight.
#include <algorithm>

#include "aten/call.h"
#include "aten/families/families.h"
#include "graph/winograd.h"
#include "tensor/addressing.h"
#include "tensor/contraction.h"
#include "tensor/window.h"

namespace wootz::ops {
namespace {

/// With more phases than this, as in a patch embedding, a few convolutions compute them all.
constexpr int64_t kMostPhases = 8;

/// Of the ordinary convolution that takes images to features.
struct Geometry {
  Window window;
  int64_t groups;
};

Tensor convolve(Tensor x, Tensor weight, const Geometry& geometry, bool transposed) {
  const Window& window = geometry.window;
  Ints spare = window.stride;
  for (int64_t& amount : spare) amount = transposed ? amount - 1 : 0;
  return call(x.graph(), "aten.convolution.default",
              {{x},
               {weight},
               {},
               list_argument(window.stride),
               list_argument(window.padding),
               list_argument(window.dilation),
               {Tensor(transposed)},
               list_argument(spare),
               {Tensor(geometry.groups)}})[0];
}

Tensor crop(Tensor x, const Shape& shape) { return x.view(shape, coordinates(shape)); }

/// Along one axis, that of the pixels `phase`, `phase + stride` and so on, which lie after the
/// padding.
Phases phase_of_pixels(const Window& window, int d, int64_t phase) {
  const int64_t stride = window.stride[d];
  int64_t later = (phase + window.padding[d]) % stride;
  for (Phases run : phases_of(window.size[d], stride, window.dilation[d])) {
    if (later < run.count) {
      run.count = 1;
      run.first_tap += later;
      run.delay -= (phase + window.padding[d]) / stride;
      return run;
    }
    later -= run.count;
  }
  return {};
}

/// The gradient of one phase of the pixels, which has `shape`.
Tensor phase_gradient(Tensor gradient, Tensor weight, const Geometry& geometry, const Index& phase,
                      const Shape& shape) {
  const Window& window = geometry.window;
  const Sym features = floor_div(weight.size(0), geometry.groups);
  Shape kernel_shape{shape[1], features};
  prim::Convolution attributes{.stride = Ints(window.rank(), 1), .groups = geometry.groups};
  std::vector<Phases> axes;
  Index kept = coordinates(shape);
  for (int d = 0; d < window.rank(); ++d) {
    const Phases& own = axes.emplace_back(phase_of_pixels(window, d, phase[d].offset()));
    if (own.taps == 0) return full(weight.graph(), weight.dtype(), shape, 0);
    kernel_shape.emplace_back(own.taps);
    // By how many the pixels of a phase outnumber the features, or a bound on that.
    const int64_t reach = (window.size[d] - 1) * window.dilation[d];
    const int64_t surplus =
        (shape[d + 2] - gradient.size(d + 2))
            .as_constant()
            .value_or(ceil_div(reach - 2 * window.padding[d], window.stride[d]).offset());
    const int64_t last_feature = -own.delay;
    const int64_t first_feature = last_feature - (own.taps - 1) * own.dilation;
    attributes.dilation.push_back(own.dilation);
    attributes.pad_before.push_back(std::max<int64_t>(-first_feature, 0));
    attributes.pad_after.push_back(std::max<int64_t>(surplus + last_feature, 0));
    kept[d + 2] = kept[d + 2] + std::max<int64_t>(first_feature, 0);
  }
  const Index at = coordinates(kernel_shape);
  Index source{floor_div(at[0], weight.size(1)) * features + at[1], mod(at[0], weight.size(1))};
  for (int d = 0; d < window.rank(); ++d) {
    source.push_back(axes[d].first_tap + (axes[d].taps - 1 - at[d + 2]) * axes[d].tap_step);
  }
  const Tensor kernel = weight.view(kernel_shape, source);
  return gradient.wrap(gradient.graph().convolution(gradient.value(), kernel.value(), attributes))
      .view(shape, kept);
}

/// Each phase of the stride is an ordinary convolution with the taps that reach it, so no work is
/// spent on zeros.
Tensor image_gradient(Tensor gradient, Tensor weight, const Geometry& geometry,
                      const Shape& image) {
  const Window& window = geometry.window;
  const Shape phases(window.stride.begin(), window.stride.end());
  const int64_t count = element_count(phases).offset();
  if (count > kMostPhases || !is_floating(gradient.dtype()))
    return crop(convolve(gradient, weight, geometry, true), image);

  Shape shape = image;
  Index source = coordinates(image);
  Sym phase = 0;
  for (int d = 0; d < window.rank(); ++d) {
    shape[d + 2] = ceil_div(image[d + 2], phases[d]);
    phase = phase * phases[d] + mod(source[d + 2], phases[d]);
    source[d + 2] = floor_div(source[d + 2], phases[d]);
  }
  Tensors parts;
  for (int64_t i = 0; i < count; ++i) {
    parts.push_back(phase_gradient(gradient, weight, geometry, delinearize(i, phases), shape));
  }
  if (count == 1) return parts[0];
  source.insert(source.begin(), phase);
  return stack(parts, 0).view(image, source);
}

/// Then the weight's gradient is best left a convolution, for that pass to find.
bool suits_winograd(Tensor gradient, Tensor image, const Geometry& geometry) {
  const Window& window = geometry.window;
  const Ints ones{1, 1};
  return window.size == Ints{3, 3} && window.stride == ones && window.dilation == ones &&
         geometry.groups == 1 && image.dtype() == DType::Float32 && image.size(1).is_constant() &&
         gradient.size(1).is_constant() &&
         std::min(image.size(1).offset(), gradient.size(1).offset()) >= kWinogradGradientChannels &&
         std::min(gradient.size(2).hint(), gradient.size(3).hint()) >= kWinogradGradientRows &&
         image.size(2) + 2 * window.padding[0] - gradient.size(2) == 2 &&
         image.size(3) + 2 * window.padding[1] - gradient.size(3) == 2;
}

/// Sums, over all places of the window, the feature's gradient times the pixel under each tap.
Tensor weight_gradient(Tensor gradient, Tensor image, const Geometry& geometry,
                       const Shape& weight) {
  const Window& window = geometry.window;
  const int rank = window.rank();
  const Sym features = floor_div(weight[0], geometry.groups);
  if (suits_winograd(gradient, image, geometry)) {
    const prim::Convolution swapped{window.stride, window.dilation, window.padding, window.padding};
    return image
        .wrap(image.graph().convolution(image.transpose(0, 1).value(),
                                        gradient.transpose(0, 1).value(), swapped))
        .transpose(0, 1);
  }
  // [batch, channels, places..., taps...]. A transposed convolution may leave some places unused.
  Tensor windows = window.slide(image, 0);
  for (int d = 2; d < rank + 2; ++d) windows = windows.slice(d, 0, gradient.size(d));

  if (geometry.groups > 1 && features == 1 && weight[1] == 1) {
    for (int d = 0; d < rank; ++d) gradient = gradient.unsqueeze(-1);
    Axes places = axis_range(0, rank + 2);
    std::erase(places, 1);
    return (windows * gradient).sum(places).reshape(weight);
  }
  // The windows go on the left, where they are read in place. Channels vary fastest among the rows.
  const auto by_group = [&](Tensor x, const Sym& channels) {
    return x.move_axis(1, -1).flatten(0, rank).unflatten(-1, {geometry.groups, channels});
  };
  const Tensor left = by_group(windows, weight[1]).move_axis(-2, 0).flatten(2, -1).transpose(1, 2);
  const Tensor product = matmul(left, by_group(gradient, features).transpose(0, 1));
  Shape rows(weight.begin() + 2, weight.end());
  rows.push_back(weight[1]);
  return product.transpose(1, 2).flatten(0, 1).unflatten(1, rows).move_axis(-1, 1);
}

Tensors convolution_backward(Tensor gradient, Tensor x, Tensor weight, Ignored /*bias_sizes*/,
                             const Ints& stride, const Ints& padding, const Ints& dilation,
                             bool transposed, Ignored /*output_padding*/, int64_t groups) {
  support_only(is_static(weight.shape()), "the weight's shape must be fixed");
  require(weight.rank() >= 3 && x.rank() == weight.rank() && gradient.rank() == x.rank(),
          "the input, the weight and the gradient must have one rank, of at least 3");
  require(groups > 0, "there must be at least one group");
  Ints size;
  for (int d = 2; d < weight.rank(); ++d) size.push_back(weight.size(d).offset());
  const Geometry geometry{Window(weight.rank() - 2, size, stride, padding, dilation), groups};
  Axes places = axis_range(0, x.rank());
  std::erase(places, 1);
  const Tensor bias_gradient = gradient.sum(places).squeeze(places);
  // A transposed convolution is an ordinary one run backwards: its input is the features.
  if (transposed) {
    return {crop(convolve(gradient, weight, geometry, false), x.shape()),
            weight_gradient(x, gradient, geometry, weight.shape()), bias_gradient};
  }
  return {image_gradient(gradient, weight, geometry, x.shape()),
          weight_gradient(gradient, x, geometry, weight.shape()), bias_gradient};
}

}  // namespace

void declare_convolution_gradients(Family& ops) {
  const auto sample = [](std::string_view gradient, std::string_view x, std::string_view weight,
                         std::string_view rest) {
    return format("t({}, low=-1, high=1), t({}, low=-1, high=1), t({}), {}, [True] * 3", gradient,
                  x, weight, rest);
  };
  const std::vector<std::string> samples{
      sample("2, 5, 7, 9", "2, 3, 7, 9", "5, 3, 3, 3", "[5], [1], [1], [1], False, [0], 1"),
      sample("2, 6, 4, 4", "2, 4, 8, 7", "6, 2, 3, 3", "[6], [2], [1], [1], False, [0], 2"),
      sample("1, 3, 3, 3", "1, 9, 6, 5", "3, 9, 1, 1", "[3], [2], [0], [1], False, [0], 1"),
      sample("2, 4, 3, 8", "2, 4, 9, 6", "4, 1, 3, 3",
             "[4], [2, 1], [0, 2], [2, 1], False, [0], 4"),
      sample("1, 2, 2, 2", "1, 3, 9, 8", "2, 3, 4, 4", "[2], [4], [0], [1], False, [0], 1"),
      sample("2, 6, 12", "2, 4, 6", "4, 3, 3", "[6], [2], [1], [1], True, [1], 2"),
      sample("1, 2, 3, 2, 3", "1, 2, 4, 5, 3", "2, 2, 2, 3, 1",
             "[2], [1, 2, 1], [0], [1], False, [0], 1"),
  };
  ops.add(
      "convolution_backward(Tensor grad_output, Tensor input, Tensor weight, SymInt[]? bias_sizes, "
      "SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, SymInt[] "
      "output_padding, SymInt groups, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
      Compute::Widened, convolution_backward,
      join(samples, "; ", [](const std::string& text) { return text; }));
}

}  // namespace wootz::ops
