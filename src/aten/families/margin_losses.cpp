// Losses that ask scores or distances to lie a margin apart.
#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

Tensor hinge_embedding(Tensor x, Tensor target, Tensor margin, int64_t reduction) {
  return reduce_loss(where(target != 1, maximum(margin - x, 0), 0) + where(target != -1, x, 0),
                     reduction);
}

Tensor margin_ranking(Tensor a, Tensor b, Tensor target, Tensor margin, int64_t reduction) {
  return reduce_loss(maximum(-target * (a - b) + margin, 0), reduction);
}

Tensor soft_margin(Tensor x, Tensor target, int64_t reduction) {
  return reduce_loss(log1p(exp(-x * target)), reduction);
}

Tensor cosine_embedding(Tensor a, Tensor b, Tensor target, Tensor margin, int64_t reduction) {
  constexpr double kEpsilon = 1e-12;
  const Tensor cosine =
      sum_last(a * b) / sqrt((sum_last(a * a) + kEpsilon) * (sum_last(b * b) + kEpsilon));
  return reduce_loss(
      where(target == 1, 1 - cosine, where(target == -1, maximum(cosine - margin, 0), 0)),
      reduction);
}

Tensor triplet_margin(Tensor anchor, Tensor positive, Tensor negative, Tensor margin, double order,
                      Tensor eps, bool swap, int64_t reduction) {
  const auto distance = [&](Tensor a, Tensor b) {
    const Tensor difference = a - b + eps;
    const Axes last = axes_of(difference, {-1});
    return vector_norm(difference, order, last).squeeze(last);
  };
  Tensor apart = distance(anchor, negative);
  if (swap) apart = minimum(apart, distance(positive, negative));
  return reduce_loss(maximum(margin + distance(anchor, positive) - apart, 0), reduction);
}

/// [samples, classes], from a tensor that may lack either axis.
Tensor as_scores(Tensor x) {
  require(x.rank() <= 2, "the input must have at most two axes");
  return x.rank() == 2 ? x : x.flatten().unsqueeze(0);
}

Tensor multi_margin(Tensor x, Tensor target, int64_t order, Tensor margin, MaybeTensor weight,
                    int64_t reduction) {
  require(order == 1 || order == 2, "p must be 1 or 2");
  const Tensor scores = as_scores(x);
  const Tensor label = target.reshape({scores.size(0), 1});
  const Tensor excess = margin - take_elements(scores, 1, label) + scores;
  const Tensor counts = (arange(x.graph(), scores.size(1)) != label) & (excess > 0);
  Tensor loss = where(counts, power(excess, order), 0).mean({1});
  if (weight) loss = loss * take_slices(weight->flatten(), 0, label);
  return reduce_loss(loss.reshape(target.shape()), reduction);
}

/// A sample's labels end before the first negative one. Also gives which classes are among them.
Tensors multilabel_margin(Tensor x, Tensor target, int64_t reduction) {
  const Tensor scores = as_scores(x);
  const Tensor all = as_scores(target);
  const Sym classes = scores.size(1);
  check_everywhere((all >= -1) & (all < x.number(classes)), "each target must be a class, or -1");
  // Each label meets each class, and labels are usually few.
  const Tensor place = arange(x.graph(), classes);
  const Tensor ends = where(all < 0, place, x.number(classes)).reduce(ReduceOp::Min, {1});
  const Sym most = read_size(clamp(ends.reduce(ReduceOp::Max, {0}), 0, x.number(classes)),
                             {0, classes.bounds().max}, ceil_div(classes, 16).hint());
  const Tensor labels = all.slice(1, 0, most);
  const Tensor is_label = arange(x.graph(), most) < ends;
  const Selection labelled = Selection::elements(scores, 1, where(is_label, labels, 0));
  const Tensor is_target = labelled.write(full_like(truth(all), false), is_label, ScalarOp::Max);
  const Tensor excess = 1 - labelled.read(scores).unsqueeze(2) + scores.unsqueeze(1);
  const Tensor counts = is_label.unsqueeze(2) & ~is_target.unsqueeze(1) & (excess > 0);
  const Tensor loss = where(counts, excess, 0).sum({1, 2}) / x.number(classes);
  return {reduce_loss(loss.reshape(x.rank() == 2 ? Shape{x.size(0)} : Shape()), reduction),
          is_target.to(x.dtype()).reshape(target.shape())};
}

}  // namespace

void declare_margin_losses(Family& ops) {
  using enum Compute;
  constexpr auto kSigns = "t(3).sign()";
  ops.add(
      "hinge_embedding_loss(Tensor self, Tensor target, float margin=1.0, int reduction=Mean) -> "
      "Tensor",
      Widened, hinge_embedding, format("t(19, 3) / 1, {}, 0.5, 0", kSigns));
  ops.add(
      "margin_ranking_loss(Tensor input1, Tensor input2, Tensor target, float margin=0.0, int "
      "reduction=Mean) -> Tensor",
      Promoted, margin_ranking, "margin=0.5");
  ops.add("soft_margin_loss(Tensor self, Tensor target, int reduction=Mean) -> Tensor", Widened,
          soft_margin, format("t(19, 3), t(19, 3).sign(); t(3), {}, 0", kSigns));
  ops.add(
      "cosine_embedding_loss(Tensor input1, Tensor input2, Tensor target, float margin=0.0, int "
      "reduction=Mean) -> Tensor",
      Widened,
      [](Tensor a, Tensor b, Tensor target, Tensor margin, int64_t reduction) {
        const DType dtype = floating(result_type({a, b}));
        return cosine_embedding(a.to(dtype), b.to(dtype), target, margin, reduction);
      },
      format("target={}, reduction=0", kSigns));
  ops.add(
      "triplet_margin_loss(Tensor anchor, Tensor positive, Tensor negative, float margin=1.0, "
      "float p=2, float eps=1e-06, bool swap=False, int reduction=Mean) -> Tensor",
      Promoted, triplet_margin, "; p=1.0, swap=True, reduction=0");
  ops.add(
      "multi_margin_loss(Tensor self, Tensor target, Scalar p=1, Scalar margin=1, Tensor? "
      "weight=None, int reduction=Mean) -> Tensor",
      Widened, multi_margin, "target=index(19, 3); t(3, 19), index(19, 3), 2, 0.5, t(19), 0");
  constexpr auto kLabels = "t(3, 5), index(6, 3, 5) - 1, 0; t(5), index(5, 5), 1";
  ops.add(
      "multilabel_margin_loss_forward(Tensor self, Tensor target, int reduction) -> (Tensor "
      "output, Tensor is_target)",
      Widened, multilabel_margin, kLabels);
  ops.add(
      "multilabel_margin_loss(Tensor self, Tensor target, int reduction=Mean) -> Tensor", Widened,
      [](Tensor x, Tensor target, int64_t reduction) {
        return multilabel_margin(x, target, reduction)[0];
      },
      kLabels);
}

}  // namespace wootz::ops
