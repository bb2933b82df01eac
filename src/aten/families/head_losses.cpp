// The cross-entropy of a linear layer, a few rows at a time, so that the logits are never all held.
// The gradients are made in the same pass, for a loss whose own gradient is 1.
#include <algorithm>

#include "aten/call.h"
#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/contraction.h"
#include "tensor/iteration.h"
#include "tensor/matrices.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

/// Fewer rows would not repay reading the weights, and adding to their gradient.
constexpr int64_t kLeastRows = 256;
constexpr int64_t kLogitsInChunk = 1 << 21;

struct Head {
  Tensor x;
  Tensor weight;
  MaybeTensor bias;
  Tensor target;
  Sym ignored;
  double smoothing = 0;
  bool is_mean = true;
};

/// What the chunks add up: the loss, and then the gradients.
enum Total : uint8_t { Loss, OfInput, OfWeight, OfBias };

Tensors add_chunk(const Head& head, Tensor rows, Tensor share, Tensors totals) {
  const DType dtype = head.x.dtype();
  const Tensor x = take_slices(head.x, 0, rows);
  const Tensor target = take_slices(head.target, 0, rows).unsqueeze(1);
  Tensor logits = matmul(x.widened(), transposed(head.weight.widened()));
  logits = (head.bias ? logits + head.bias->widened() : logits).to(dtype).widened();
  const Tensor classes = x.number(logits.size(1));
  const Tensor log_sum = stored(logsumexp(logits, {1}));
  Tensor expected = take_elements(logits, 1, target);
  if (head.smoothing != 0) expected = expected + (logits.mean({1}) - expected) * head.smoothing;
  totals[Loss] = totals[Loss] + (log_sum - expected).sum({0, 1}).reshape({});

  const Tensor is_target = (arange(x.graph(), logits.size(1)) == target).to(logits.dtype());
  const Tensor wanted =
      is_target * (1 - head.smoothing) + head.smoothing / classes.to(DType::Float64).as_number();
  const Tensor of_logits = ((exp(logits - log_sum) - wanted) * share).to(dtype).widened();
  const auto is_wanted = [&](Total which) { return totals[which].numel() != 0; };
  if (is_wanted(OfInput)) {
    totals[OfInput] = Selection::slices(totals[OfInput], 0, rows)
                          .write(totals[OfInput], matmul(of_logits, head.weight.widened()));
  }
  if (is_wanted(OfWeight))
    totals[OfWeight] = totals[OfWeight] + matmul(transposed(of_logits), x.widened());
  if (is_wanted(OfBias)) totals[OfBias] = totals[OfBias] + of_logits.sum({0}).flatten();
  return totals;
}

/// The Totals, in the dtype that the head computes in. A gradient that is not wanted is empty.
Tensors in_chunks(const Head& head, bool for_input, bool for_weight, bool for_bias) {
  require(head.x.rank() == 2 && head.weight.rank() == 2 && head.target.rank() == 1,
          "expected two matrices, and a vector of classes");
  require(is_floating(head.x.dtype()) && head.weight.dtype() == head.x.dtype(),
          "the input and the weight must have one floating dtype");
  GraphBuilder& graph = head.x.graph();
  check(graph, equal(head.x.size(0), head.target.size(0)), "there must be a target for each row");
  const Sym classes = head.weight.size(0);
  const DType dtype = widen(head.x.dtype());
  const auto zeros = [&](bool is_wanted, const Shape& shape) {
    return full(graph, dtype, is_wanted ? shape : Shape(shape.size(), 0), 0);
  };

  const Tensor rows = nonzero_coordinates(head.target != head.x.number(head.ignored))[0];
  const Sym count = rows.size(0);
  const int64_t most = std::max(kLeastRows, kLogitsInChunk / std::max<int64_t>(classes.hint(), 1));
  const Sym chunks = ceil_div(count, most);
  const Tensor divisor = full(graph, dtype, {}, head.is_mean ? head.x.number(count) : Tensor(1));
  Tensors fixed{head.x, head.weight, head.target, rows, 1 / divisor};
  if (head.bias) fixed.push_back(*head.bias);
  Tensors totals =
      iterate(head.x.number(chunks),
              {zeros(true, {}), zeros(for_input, head.x.shape()),
               zeros(for_weight, head.weight.shape()), zeros(for_bias, {classes})},
              fixed, [&](Tensor step, const Tensors& so_far, const Tensors& own) {
                const Head inner{own[0], own[1],       head.bias ? own[5] : MaybeTensor(),
                                 own[2], head.ignored, head.smoothing};
                const auto start_of = [&](Tensor chunk) {
                  return chunk * step.number(count) / step.number(chunks);
                };
                const Sym length = read_size(start_of(step + 1) - start_of(step), {1, most},
                                             std::clamp<int64_t>(head.x.size(0).hint(), 1, most));
                const Tensor places = start_of(step) + arange(step.graph(), length);
                return add_chunk(inner, stored(take_slices(own[3], 0, places)), own[4], so_far);
              });
  totals[Loss] = totals[Loss] / divisor;
  return totals;
}

Tensor whole(Tensor x, Tensor weight, Tensor target, MaybeTensor bias, MaybeTensor class_weights,
             int64_t reduction, Tensor ignored, Tensor smoothing) {
  return call(x.graph(), "aten.cross_entropy_loss.default",
              {{linear(x, weight, bias)},
               {target},
               optional_argument(class_weights),
               {Tensor(reduction)},
               {ignored},
               {smoothing}})[0];
}

}  // namespace

void declare_head_losses(Family& ops) {
  using enum Compute;
  ops.add(
      "wootz::head_loss(Tensor input, Tensor weight, Tensor? bias, Tensor target, SymInt "
      "ignore_index, float label_smoothing, bool is_mean, bool for_input, bool for_weight, bool "
      "for_bias) -> (Tensor, Tensor, Tensor, Tensor)",
      [](Tensor x, Tensor weight, MaybeTensor bias, Tensor target, const Sym& ignored,
         double smoothing, bool is_mean, bool for_input, bool for_weight, bool for_bias) {
        return in_chunks({x, weight, bias, target, ignored, smoothing, is_mean}, for_input,
                         for_weight, for_bias);
      },
      "t(6, 4) / 4, t(5, 4), t(5), index(5, 6), 1, 0.0, True, True, True, True; t(6, 4) / 4, t(5, "
      "4), None, index(5, 6), -100, 0.25, False, True, False, False");

  constexpr auto kLayer =
      "Tensor input, Tensor linear_weight, Tensor target, Tensor? linear_bias, Tensor? weight";
  constexpr auto kChunks = "SymInt batch_chunk_size, str acc_policy, ScalarType acc_dtype";
  constexpr auto kSample = "t(6, 4) / 4, t(5, 4), index(5, 6), t(5), None";
  ops.add(
      format("torch_nn::_linear_cross_entropy_batch_chunked_no_reduction({}, SymInt ignore_index, "
             "{}) -> Tensor",
             kLayer, kChunks),
      Widened,
      [](Tensor x, Tensor weight, Tensor target, MaybeTensor bias, MaybeTensor class_weights,
         Tensor ignored) {
        return whole(x, weight, target, bias, class_weights, kUnreduced, ignored, 0.0);
      },
      format("{}, 1, 4, 'accurate', float32", kSample));
  // Its other results are gradients, which are empty unless they are asked for.
  ops.add(
      format("torch_nn::_linear_cross_entropy_batch_chunked({}, str reduction, SymInt "
             "ignore_index, float label_smoothing, {}, bool allow_retain_graph, bool "
             "compute_input_grad, bool compute_linear_weight_grad, bool compute_linear_bias_grad) "
             "-> (Tensor, Tensor, Tensor, Tensor)",
             kLayer, kChunks),
      Widened,
      [](Tensor x, Tensor weight, Tensor target, MaybeTensor bias, MaybeTensor class_weights,
         std::string_view reduction, const Sym& ignored, double smoothing, Ignored, Ignored,
         Ignored, Ignored, bool for_input, bool for_weight, bool for_bias) {
        const bool is_mean = reduction == "mean";
        if (!class_weights && !is_floating(target.dtype())) {
          return in_chunks({x, weight, bias, target, ignored, smoothing, is_mean}, for_input,
                           for_weight, for_bias);
        }
        const auto gradient = [&](bool is_wanted, const Shape& empty) {
          return is_wanted ? not_computed() : full(x.graph(), x.dtype(), empty, 0);
        };
        return Tensors{whole(x, weight, target, bias, class_weights,
                             is_mean ? kMeanLoss : kMeanLoss + 1, x.number(ignored), smoothing),
                       gradient(for_input, {0, 0}), gradient(for_weight, {0, 0}),
                       gradient(for_bias, {0})};
      },
      format("{0}, 'mean', 1, 0.0, 4, 'accurate', float32; {0}, 'sum', 1, 0.0, 4, 'accurate', "
             "float32, False, True, True, True",
             kSample));
}

}  // namespace wootz::ops
