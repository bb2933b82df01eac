// Loss functions, as models compute them when they are given labels.
#include <numbers>

#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

Tensor total(Tensor x) { return x.sum(axis_range(0, x.rank())).reshape({}); }

Tensor mse(Tensor x, Tensor target, int64_t reduction) {
  return reduce_loss(power(x - target, 2), reduction);
}

Tensor smooth_l1(Tensor x, Tensor target, int64_t reduction, double beta) {
  const Tensor error = abs(x - target);
  return reduce_loss(where(error < beta, error * error * 0.5 / beta, error - 0.5 * beta),
                     reduction);
}

Tensor huber(Tensor x, Tensor target, int64_t reduction, double delta) {
  const Tensor error = abs(x - target);
  return reduce_loss(where(error < delta, error * error * 0.5, (error - 0.5 * delta) * delta),
                     reduction);
}

Tensor binary_cross_entropy(Tensor x, Tensor target, MaybeTensor weight, int64_t reduction) {
  constexpr double kLowestLog = -100;
  check_everywhere((x >= 0) & (x <= 1) & (target >= 0) & (target <= 1),
                   "all elements of the input and the target must lie between 0 and 1");
  const Tensor loss =
      (target - 1) * maximum(log1p(-x), kLowestLog) - target * maximum(log(x), kLowestLog);
  return reduce_loss(loss * weight.value_or(1), reduction);
}

Tensor binary_cross_entropy_with_logits(Tensor x, Tensor target, MaybeTensor weight,
                                        MaybeTensor positive_weight, int64_t reduction) {
  Tensor log_sigmoid = minimum(x, 0) - log1p(exp(-abs(x)));
  if (positive_weight) log_sigmoid = log_sigmoid * ((*positive_weight - 1) * target + 1);
  return reduce_loss(((1 - target) * x - log_sigmoid) * weight.value_or(1), reduction);
}

Tensor kl_divergence(Tensor x, Tensor target, int64_t reduction, bool log_target) {
  return reduce_loss(log_target ? exp(target) * (target - x)
                                : where(target == 0, 0, target * log(target)) - target * x,
                     reduction);
}

Tensor poisson_nll(Tensor x, Tensor target, bool log_input, bool with_stirling, Tensor eps,
                   int64_t reduction) {
  Tensor loss = log_input ? exp(x) - target * x : x - target * log(x + eps);
  if (with_stirling) {
    const Tensor stirling =
        target * log(target) - target + 0.5 * log(2 * std::numbers::pi * target);
    loss = loss + where(target <= 1, 0, stirling);
  }
  return reduce_loss(loss, reduction);
}

int class_axis(Tensor x) { return x.rank() > 1 ? 1 : 0; }

Tensor weighted_classes(Tensor x, MaybeTensor weight) {
  return weight ? x * weight->along(class_axis(x), x.rank()) : x;
}

/// The negative log likelihood, blended by `smoothing` with its mean over all classes.
Tensor smoothed_nll(Tensor log_probabilities, Tensor target, MaybeTensor weight, int64_t reduction,
                    const Sym& ignored, double smoothing) {
  const int axis = class_axis(log_probabilities);
  const Tensor counts = target != target.number(ignored);
  const Tensor index = where(counts, target, 0);
  const Tensor terms = -weighted_classes(log_probabilities, weight);
  Tensor loss = take_elements(terms, axis, index.unsqueeze(axis));
  if (smoothing != 0) loss = loss * (1 - smoothing) + terms.mean({axis}) * smoothing;
  loss = where(counts, loss.squeeze({axis}), 0);
  if (reduction != kMeanLoss) return reduce_loss(loss, reduction);
  const Tensor share = weight ? take_slices(*weight, 0, index) : full_like(loss, 1);
  return total(loss) / total(where(counts, share, 0));
}

Tensor nll(Tensor x, Tensor target, MaybeTensor weight, int64_t reduction, const Sym& ignored) {
  return smoothed_nll(x, target, weight, reduction, ignored, 0);
}

Tensor cross_entropy(Tensor x, Tensor target, MaybeTensor weight, int64_t reduction,
                     const Sym& ignored, double smoothing) {
  const Axes classes = axes_of(x, {class_axis(x)});
  const Tensor log_probabilities = log_softmax(x, classes);
  if (!is_floating(target.dtype()))
    return smoothed_nll(log_probabilities, target, weight, reduction, ignored, smoothing);
  if (smoothing != 0) {
    target = target * (1 - smoothing) + smoothing / x.number(x.size(class_axis(x))).to(x.dtype());
  }
  return reduce_loss(
      -(weighted_classes(log_probabilities, weight) * target).sum(classes).squeeze(classes),
      reduction);
}

}  // namespace

void declare_losses(Family& ops) {
  using enum Compute;
  ops.add("mse_loss(Tensor self, Tensor target, int reduction=Mean) -> Tensor", Floating, mse,
          "; reduction=0; reduction=2")
      .with(Trait::Elementwise);
  ops.add(
         "l1_loss(Tensor self, Tensor target, int reduction=Mean) -> Tensor", Promoted,
         [](Tensor x, Tensor target, int64_t reduction) {
           return reduce_loss(abs(x - target), reduction);
         },
         "reduction=0; reduction=1")
      .with(Trait::Elementwise);
  ops.add(
         "smooth_l1_loss(Tensor self, Tensor target, int reduction=Mean, float beta=1.0) -> Tensor",
         Floating, smooth_l1, "; reduction=0, beta=2.0")
      .with(Trait::Elementwise);
  ops.add("huber_loss(Tensor self, Tensor target, int reduction=Mean, float delta=1.0) -> Tensor",
          Floating, huber, "; reduction=0, delta=2.0")
      .with(Trait::Elementwise);
  ops.add(
         "binary_cross_entropy(Tensor self, Tensor target, Tensor? weight=None, int "
         "reduction=Mean) "
         "-> Tensor",
         Floating, binary_cross_entropy, "t(3, 19, low=0, high=1), t(3, 19, low=0, high=1)")
      .with(Trait::Elementwise);
  ops.add(
         "binary_cross_entropy_with_logits(Tensor self, Tensor target, Tensor? weight=None, "
         "Tensor? "
         "pos_weight=None, int reduction=Mean) -> Tensor",
         Widened, binary_cross_entropy_with_logits,
         "target=t(3, 19, low=0, high=1), weight=t(19, low=0), pos_weight=t(19, low=0)")
      .with(Trait::Elementwise);
  ops.add(
      "kl_div(Tensor self, Tensor target, int reduction=Mean, *, bool log_target=False) -> Tensor",
      Floating, kl_divergence, "target=t(3, 19, low=0).round(), reduction=0; log_target=True");
  ops.add(
      "poisson_nll_loss(Tensor input, Tensor target, bool log_input, bool full, float eps, int "
      "reduction) -> Tensor",
      Floating, poisson_nll,
      "t(3, 19), t(3, 19), True, True, 1e-8, 0; t(3, 19, low=1), t(19), False, False, 1e-8, 1");
  ops.add(
      "nll_loss2d(Tensor self, Tensor target, Tensor? weight=None, int reduction=Mean, SymInt "
      "ignore_index=-100) -> Tensor",
      Widened, nll, "t(2, 5, 3, 4), index(5, 2, 3, 4)");
  ops.add(
      "nll_loss(Tensor self, Tensor target, Tensor? weight=None, int reduction=Mean, SymInt "
      "ignore_index=-100) -> Tensor",
      Widened, nll, "t(6, 5, high=0), index(5, 6), ignore_index=1");
  ops.add(
      "nll_loss_nd(Tensor self, Tensor target, Tensor? weight=None, int reduction=Mean, SymInt "
      "ignore_index=-100) -> Tensor",
      Widened, nll, "t(2, 5, 3), index(5, 2, 3), t(5, low=1), 0; t(5), index(5)");
  ops.add(
      "cross_entropy_loss(Tensor self, Tensor target, Tensor? weight=None, int reduction=Mean, "
      "SymInt ignore_index=-100, float label_smoothing=0.0) -> Tensor",
      Widened, cross_entropy,
      "t(6, 5), index(5, 6); t(6, 5), index(5, 6), t(5, low=1), 1, 2, 0.25; t(6, 5), t(6, 5, "
      "low=0, high=1), label_smoothing=0.25");
}

}  // namespace wootz::ops
