// The operators that PT2E leaves in a quantised model. They are plain arithmetic here, in the shape
// that passes/precision/factor_scales.h knows.
#include "aten/families/families.h"

namespace wootz::ops {
namespace {

/// A Python number as it is, or the one element of a tensor as such a number.
Tensor item(Tensor x) { return x.constant() ? x : x.reshape({}).to(DType::Float64).as_number(); }

void require_codes(DType dtype) {
  support_only(is_integer(dtype), "it quantises only to integers, not to {}", dtype);
}

Tensor to_codes(Tensor scaled, Tensor zero_point, Tensor lowest, Tensor highest, DType dtype) {
  require_codes(dtype);
  // From a float to an unsigned byte is slow, since it is defined for any int64.
  return clamp(apply(ScalarOp::Round, scaled) + zero_point, lowest, highest)
      .to(DType::Int32)
      .to(dtype);
}

Tensor quantize(Tensor x, Tensor scale, Tensor zero_point, Tensor lowest, Tensor highest,
                DType dtype) {
  const std::optional<Scalar> fixed = scale.constant();
  const Tensor inverse = fixed ? Tensor(1 / fixed->as_double()) : (1 / item(scale)).as_number();
  return to_codes(x.widened() * inverse, item(zero_point), item(lowest), item(highest), dtype);
}

Tensor dequantize(Tensor codes, Tensor scale, Tensor zero_point, Ignored /*lowest*/,
                  Ignored /*highest*/, DType dtype, std::optional<DType> result) {
  require(codes.dtype() == dtype, "the input must be {}", dtype);
  return (codes.to(result.value_or(DType::Float32)) - item(zero_point)) * item(scale);
}

Tensor per_channel(Tensor parameters, Tensor x, int64_t dim) {
  require(parameters.rank() == 1 && x.rank() > 0, "scales and zero points are vectors");
  check(x.graph(), equal(parameters.size(0), x.size(dim)), "there are {} channels, but {} scales",
        x.size(dim), parameters.size(0));
  return parameters.along(x.axis(dim), x.rank());
}

Tensor quantize_channels(Tensor x, Tensor scales, Tensor zero_points, int64_t dim, Tensor lowest,
                         Tensor highest, DType dtype) {
  return to_codes(x.widened() * (1.0 / per_channel(scales, x, dim)),
                  per_channel(zero_points, x, dim), lowest, highest, dtype);
}

Tensor dequantize_channels(Tensor codes, Tensor scales, MaybeTensor zero_points, int64_t dim,
                           Ignored /*lowest*/, Ignored /*highest*/, DType dtype,
                           std::optional<DType> result) {
  require(codes.dtype() == dtype, "the input must be {}", dtype);
  const DType wide = widen(result.value_or(DType::Float32));
  Tensor x = codes.to(wide);
  if (zero_points) x = x - per_channel(zero_points->to(wide), x, dim);
  return (x * per_channel(scales.to(wide), x, dim)).to(result.value_or(wide));
}

template <bool Symmetric>
Tensors choose_parameters(Tensor x, int64_t lowest, int64_t highest, double eps, DType dtype) {
  require(lowest < highest, "quant_min must be below quant_max");
  check(x.graph(), less(0, x.numel()), "the input is empty");
  const Tensor all = x.reshape({x.numel()});
  const Tensor low = minimum(all.widened().reduce(ReduceOp::Min, {0}), 0).to(x.dtype());
  const Tensor high = maximum(all.widened().reduce(ReduceOp::Max, {0}), 0).to(x.dtype());
  const double steps = static_cast<double>(highest) - static_cast<double>(lowest);
  const Tensor step = Symmetric ? maximum(-low, high) / (steps / 2) : (high - low) / steps;
  const Tensor scale = maximum(step.widened(), eps);
  const Tensor zero_point =
      Symmetric ? full_like(scale, dtype == DType::UInt8 ? 128 : 0)
                : clamp(lowest - apply(ScalarOp::Round, low / scale), lowest, highest);
  return {scale.to(DType::Float64), zero_point.to(DType::Int64)};
}

}  // namespace

void declare_quantization(Family& ops) {
  struct Overload {
    const char* suffix;
    const char* parameters;
    const char* sample;
  };
  for (const auto& [suffix, parameters, sample] : {
           Overload{"", "float scale, int zero_point, int quant_min, int quant_max",
                    "0.03, 100, 0, 255"},
           Overload{".tensor", "Tensor scale, Tensor zero_point, int quant_min, int quant_max",
                    "torch.tensor([0.03]), torch.tensor([100]), 0, 255"},
           Overload{".tensor2",
                    "Tensor scale, Tensor zero_point, Tensor quant_min, Tensor quant_max",
                    "torch.tensor(0.03), torch.tensor(100), torch.tensor(3), torch.tensor(200)"},
       }) {
    ops.add(format("quantized_decomposed::quantize_per_tensor{}(Tensor input, {}, ScalarType "
                   "dtype) -> Tensor",
                   suffix, parameters),
            quantize, format("t(3, 19), {}, torch.uint8", sample));
    ops.add(format("quantized_decomposed::dequantize_per_tensor{}(Tensor input, {}, ScalarType "
                   "dtype, *, ScalarType? out_dtype=None) -> Tensor",
                   suffix, parameters),
            dequantize, format("index(256, 3, 19).byte(), {}, torch.uint8", sample));
  }
  ops.add(
      "quantized_decomposed::quantize_per_channel(Tensor input, Tensor scales, Tensor zero_points, "
      "int axis, int quant_min, int quant_max, ScalarType dtype) -> Tensor",
      quantize_channels,
      "t(3, 19, 2), (index(9, 19) + 1) / 99, index(9, 19), 1, -127, 127, torch.int8");
  ops.add(
      "quantized_decomposed::dequantize_per_channel(Tensor input, Tensor scales, Tensor? "
      "zero_points, int axis, int quant_min, int quant_max, ScalarType dtype, *, ScalarType? "
      "out_dtype=None) -> Tensor",
      dequantize_channels,
      "index(256, 3, 19).char(), index(9, 3).double() / 99, index(9, 3), 0, -128, 127, torch.int8; "
      "index(256, 3, 19).char(), index(9, 19) / 99, None, 1, -128, 127, torch.int8");
  const char* range =
      "(Tensor input, int quant_min, int quant_max, float eps, ScalarType dtype) -> (Tensor, "
      "Tensor)";
  const char* ranges = "t(3, 19), 0, 255, 1e-6, torch.uint8; t(5) * 0, -128, 127, 1e-6, torch.int8";
  ops.add(format("quantized_decomposed::choose_qparams.tensor{}", range), choose_parameters<false>,
          ranges);
  ops.add(format("quantized_decomposed::choose_qparams_symmetric.tensor{}", range),
          choose_parameters<true>, ranges);
}

}  // namespace wootz::ops
