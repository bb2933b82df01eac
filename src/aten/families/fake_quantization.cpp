// Rounding to a grid of codes and back, as quantisation-aware training does, and its observer.
#include "aten/families/families.h"

namespace wootz::ops {
namespace {

/// The result, and whether each element's code was in range.
Tensors on_grid(Tensor x, Tensor scale, Tensor zero_point, int64_t lowest, int64_t highest) {
  require(is_floating(x.dtype()) && lowest <= highest,
          "expected floats, and quant_min at most quant_max");
  scale = scale.to(DType::Float32);
  const Tensor zero = zero_point.to(DType::Float32);
  const Tensor scaled = x.widened() * (1 / scale);
  const Tensor codes = is_floating(zero_point.dtype()) ? apply(ScalarOp::Round, scaled + zero)
                                                       : apply(ScalarOp::Round, scaled) + zero;
  const Tensor kept = where(codes >= lowest, minimum(codes, highest), lowest).to(DType::Float32);
  return {((kept - zero) * scale).to(x.dtype()), (codes >= lowest) & (codes <= highest)};
}

Tensors per_tensor(Tensor x, Tensor scale, Tensor zero_point, int64_t lowest, int64_t highest) {
  return on_grid(x, scale.reshape({}), zero_point.reshape({}).to(DType::Int64), lowest, highest);
}

Tensors per_channel(Tensor x, Tensor scales, Tensor zero_points, int64_t dim, int64_t lowest,
                    int64_t highest) {
  require(scales.rank() == 1 && zero_points.rank() == 1 && x.rank() > 0,
          "scales and zero points are vectors");
  check(x.graph(),
        logical_and(equal(scales.size(0), x.size(dim)), equal(zero_points.size(0), x.size(dim))),
        "each of the {} channels needs a scale and a zero point", x.size(dim));
  return on_grid(x, scales.along(x.axis(dim), x.rank()), zero_points.along(x.axis(dim), x.rank()),
                 lowest, highest);
}

Tensor learnt_zero_point(Tensor zero_point, int64_t lowest, int64_t highest) {
  return clamp(apply(ScalarOp::Round, zero_point), lowest, highest).to(DType::Int64);
}

Tensors unless_off(Tensor is_on, Tensor x, const Tensors& rounded) {
  const Tensor applies = truth(is_on).reshape({});
  return {where(applies, rounded[0], x), rounded[1] | ~applies};
}

/// The scale and the zero point for a range, which is widened to hold zero.
Tensors grid_for(Tensor least, Tensor greatest, int64_t lowest, int64_t highest, bool symmetric) {
  constexpr double kSmallestScale = 6.1e-5F;
  const int64_t steps = highest - lowest;
  const Tensor is_centred = (least < 0) & (greatest > 0) & symmetric;
  const Tensor step = maximum(-least / (steps / 2 + 1), greatest / (steps / 2));
  const Tensor low =
      minimum(where(is_centred, -step * (steps / 2 + 1), least), 0).to(DType::Float64);
  const Tensor high =
      maximum(where(is_centred, step * (steps / 2), greatest), 0).to(DType::Float64);
  const Tensor exact = ((high - low) / steps).to(DType::Float32);
  const Tensor scale = where(1 / exact == kInfinity, 0.1, exact);
  const Tensor zero =
      where(is_centred, static_cast<double>(lowest + highest) / 2, lowest - low / scale);
  return {maximum(scale, kSmallestScale), apply(ScalarOp::Round, clamp(zero, lowest, highest))};
}

Tensors observed(Tensor x, Tensor observes, Tensor rounds, Writable least, Writable greatest,
                 Writable scale, Writable zero_point, double momentum, int64_t lowest,
                 int64_t highest, int64_t dim, bool by_channel, bool symmetric) {
  const auto contents = [](const Writable& state) { return state.read().value_or(0); };
  Axes axes = axis_range(0, x.rank());
  if (by_channel) std::erase(axes, x.axis(dim));
  const auto update = [&](const Writable& state, Tensor is_on, Tensor next) {
    const Tensor old = contents(state);
    state.write(where(truth(is_on).reshape({}), next.reshape(old.shape()).to(old.dtype()), old));
  };
  for (const auto& [state, op] :
       {std::pair(least, ReduceOp::Min), std::pair(greatest, ReduceOp::Max)}) {
    const Tensor old = contents(state);
    const Tensor now = x.widened().reduce(op, axes).reshape(old.shape());
    update(state, observes, where(abs(old) == kInfinity, now, old + (now - old) * momentum));
  }
  const Tensors grid = grid_for(contents(least), contents(greatest), lowest, highest, symmetric);
  update(scale, rounds, grid[0]);
  update(zero_point, rounds, grid[1]);
  return unless_off(
      rounds, x,
      by_channel ? per_channel(x, contents(scale), contents(zero_point), dim, lowest, highest)
                 : per_tensor(x, contents(scale), contents(zero_point), lowest, highest));
}

}  // namespace

void declare_fake_quantization(Family& ops) {
  constexpr auto kRange = "int quant_min, int quant_max";
  constexpr auto kNumbers = "Tensor self, float scale, int zero_point";
  constexpr auto kTensors = "Tensor self, Tensor scale, Tensor zero_point";
  constexpr auto kWithMask = "-> (Tensor output, Tensor mask)";
  constexpr auto kForAll = "t(3, 19), 0.03, 100, 0, 255";
  constexpr auto kOne = "t(3, 19), torch.tensor([0.03]), torch.tensor([100]).int()";
  constexpr auto kForEach =
      "t(3, 19), (index(9, 19) + 1) / 99, index(9, 19).int(), 1, -128, 127; t(3, 19), (index(9, 3) "
      "+ 1) / 99, index(9, 3) / 4, 0, 0, 15";
  const auto only_result = [](Tensor x, Tensor scale, Tensor zero_point, int64_t lowest,
                              int64_t highest) {
    return per_tensor(x, scale, zero_point, lowest, highest)[0];
  };
  ops.add(format("fake_quantize_per_tensor_affine({}, {}) -> Tensor", kNumbers, kRange),
          only_result, kForAll);
  ops.add(
      format("fake_quantize_per_tensor_affine.tensor_qparams({}, {}) -> Tensor", kTensors, kRange),
      only_result, format("{}, 0, 255", kOne));
  ops.add(
      format("fake_quantize_per_tensor_affine_cachemask({}, {}) {}", kNumbers, kRange, kWithMask),
      per_tensor, kForAll);
  ops.add(
      format("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams({}, Tensor "
             "fake_quant_enabled, {}) {}",
             kTensors, kRange, kWithMask),
      [](Tensor x, Tensor scale, Tensor zero_point, Tensor is_on, int64_t lowest, int64_t highest) {
        return unless_off(is_on, x, per_tensor(x, scale, zero_point, lowest, highest));
      },
      format("{0}, torch.tensor([1]), 0, 255; {0}, torch.tensor([0]), 0, 255", kOne));
  ops.add(
      format("fake_quantize_per_channel_affine({}, int axis, {}) -> Tensor", kTensors, kRange),
      [](Tensor x, Tensor scales, Tensor zero_points, int64_t dim, int64_t lowest,
         int64_t highest) { return per_channel(x, scales, zero_points, dim, lowest, highest)[0]; },
      kForEach);
  ops.add(format("fake_quantize_per_channel_affine_cachemask({}, int axis, {}) {}", kTensors,
                 kRange, kWithMask),
          per_channel, kForEach);
  for (const char* kind : {"tensor", "channel"}) {
    ops.add(
        format("fake_quantize_per_{}_affine_cachemask_backward(Tensor grad, Tensor mask) -> Tensor",
               kind),
        [](Tensor gradient, Tensor mask) { return gradient * mask; }, "mask=mask(3, 19)");
  }
  ops.add(
      format("_fake_quantize_learnable_per_tensor_affine({}, {}, float grad_factor=1.0) -> Tensor",
             kTensors, kRange),
      [](Tensor x, Tensor scale, Tensor zero_point, int64_t lowest, int64_t highest) {
        return per_tensor(x, scale, learnt_zero_point(zero_point, lowest, highest), lowest,
                          highest)[0];
      },
      "t(3, 19), torch.tensor([0.03]), torch.tensor([99.7]), 0, 255");
  ops.add(
      format("_fake_quantize_learnable_per_channel_affine({}, int axis, {}, float grad_factor=1.0) "
             "-> Tensor",
             kTensors, kRange),
      [](Tensor x, Tensor scales, Tensor zero_points, int64_t dim, int64_t lowest,
         int64_t highest) {
        return per_channel(x, scales, learnt_zero_point(zero_points, lowest, highest), dim, lowest,
                           highest)[0];
      },
      "t(3, 19), (index(9, 3) + 1) / 99, index(99, 3) / 5, 0, 0, 15");

  const std::string observer = format(
      "(Tensor self, Tensor observer_on, Tensor fake_quant_on, Tensor(a!) running_min, Tensor(b!) "
      "running_max, Tensor(c!) scale, Tensor(d!) zero_point, float averaging_const, {}, int "
      "ch_axis, bool per_row_fake_quant=False, bool symmetric_quant=False)",
      kRange);
  const std::string states = format(
      "{0}, torch.tensor([inf]), torch.tensor([-inf]), torch.ones(1), index(1, 1).int(), 0.01, 0, "
      "255, -1; {0}, -torch.ones(3), torch.ones(3), torch.ones(3), index(1, 3).int(), 0.25, -128, "
      "127, 0, True, True",
      "t(3, 19).float(), torch.tensor([1]), torch.tensor([1])");
  ops.add(format("_fused_moving_avg_obs_fq_helper{} {}", observer, kWithMask), observed, states);
  ops.add(
      format("fused_moving_avg_obs_fake_quant{} -> Tensor", observer),
      [](Tensor x, Tensor observes, Tensor rounds, Writable least, Writable greatest,
         Writable scale, Writable zero_point, double momentum, int64_t lowest, int64_t highest,
         int64_t dim, bool by_channel, bool symmetric) {
        return observed(x, observes, rounds, least, greatest, scale, zero_point, momentum, lowest,
                        highest, dim, by_channel, symmetric)[0];
      },
      states);
}

}  // namespace wootz::ops
