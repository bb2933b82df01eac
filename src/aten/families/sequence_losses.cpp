// Connectionist temporal classification.
#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/iteration.h"
#include "tensor/matrices.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

/// Each sequence's targets as a row, whether they come so or end to end.
Tensor target_rows(Tensor targets, Tensor lengths) {
  check_everywhere(lengths >= 0, "a target's length is negative");
  if (targets.rank() == 2) {
    check_everywhere(lengths <= targets.number(targets.size(1)), "a target is longer than its row");
    return targets;
  }
  require(targets.rank() == 1, "the targets must be a matrix or a vector");
  const Sym total = targets.size(0);
  check_everywhere(lengths.sum({0}) == targets.number(total),
                   "the lengths must add up to the targets");
  const Sym longest =
      read_size(maximum(lengths.reduce(ReduceOp::Max, {0}), 0), {0, total.bounds().max},
                total.hint() / std::max<int64_t>(lengths.size(0).hint(), 1));
  const Tensor starts = scan(ReduceOp::Sum, lengths, 0) - lengths;
  return take_slices(
      targets, 0,
      minimum(starts.unsqueeze(1) + arange(targets.graph(), longest), targets.number(total - 1)));
}

/// A state is a target, or the blank before or after one. Each step sums the ways into each state.
Tensor ctc_loss(Tensor log_probabilities, Tensor targets, Tensor given_frames, Tensor given_lengths,
                int64_t blank, int64_t reduction, bool zero_infinity) {
  const bool is_batched = log_probabilities.rank() == 3;
  const Tensor x = is_batched ? log_probabilities : log_probabilities.unsqueeze(1);
  require(x.rank() == 3, "the log-probabilities must have two axes or three");
  GraphBuilder& graph = x.graph();
  const Sym batch = x.size(1);
  const Tensor frames = given_frames.to(DType::Int64).reshape({batch});
  const Tensor lengths = given_lengths.to(DType::Int64).reshape({batch});
  check(graph, logical_and(less_equal(0, blank), less(blank, x.size(2))), "blank is no class");
  check_everywhere((frames >= 0) & (frames <= x.number(x.size(0))),
                   "an input's length is out of range");
  const Tensor rows = target_rows(targets.to(DType::Int64), lengths);
  const Sym states = 2 * rows.size(1) + 1;
  const Tensor state = arange(graph, states);
  const Tensor last = 2 * lengths.unsqueeze(1);
  const Tensor labels = where((state % 2 == 1) & (state < last),
                              take_slices(pad_last(rows, {0}, {1}, 0), 1, state / 2), blank);
  const auto earlier = [&](Tensor y, int by, double filler) {
    return pad_last(y, {by}, {0}, filler).slice(1, 0, states);
  };
  const Tensor start = full(graph, x.dtype(), {batch, states}, where(state == 0, 0, -kInfinity));
  const Tensor sums =
      iterate(x.number(x.size(0)), {start}, {x, labels, labels != earlier(labels, 2, -1), frames},
              [&](Tensor time, const Tensors& before, const Tensors& fixed) {
                const Tensor stay = before[0];
                const Tensor step = earlier(stay, 1, -kInfinity);
                const Tensor skip = where(fixed[2], earlier(stay, 2, -kInfinity), -kInfinity);
                const Tensor peak = maximum(stay, maximum(step, skip));
                const Tensor shift = where(peak == -kInfinity, 0, peak);
                const Tensor emitted =
                    take_elements(fixed[0].select(0, step_as_size(time, x.size(0))), 1, fixed[1]);
                const Tensor next = log(exp(stay - shift) + exp(step - shift) + exp(skip - shift)) +
                                    shift + emitted;
                return Tensors{where(time < fixed[3].unsqueeze(1), next, stay)};
              })[0];
  Tensor losses =
      -logsumexp(where((state == last) | (state == last - 1), sums, -kInfinity), {1}).flatten();
  if (zero_infinity) losses = where(losses == kInfinity, 0, losses);
  if (reduction == kMeanLoss) losses = losses / maximum(lengths, 1);
  return reduce_loss(is_batched ? losses : losses.reshape({}), reduction);
}

}  // namespace

void declare_sequence_losses(Family& ops) {
  using enum Compute;
  constexpr auto kRest = "int blank=0, int reduction=Mean, bool zero_infinity=False) -> Tensor";
  ops.add(format("ctc_loss.Tensor(Tensor log_probs, Tensor targets, Tensor input_lengths, Tensor "
                 "target_lengths, {}",
                 kRest),
          Widened, ctc_loss,
          "t(19, 3, 5).log_softmax(2), index(4, 3, 6) + 1, 19 - index(4, 3), 6 - index(3, 3); t(7, "
          "5).log_softmax(1), index(4, 3), torch.tensor(7), torch.tensor(3), 4, 0");
  ops.add(
      format("ctc_loss.IntList(Tensor log_probs, Tensor targets, int[] input_lengths, int[] "
             "target_lengths, {}",
             kRest),
      Widened,
      [](Tensor x, Tensor targets, const Tensors& frames, const Tensors& lengths, int64_t blank,
         int64_t reduction, bool zero_infinity) {
        return ctc_loss(x, targets, stack(frames, 0), stack(lengths, 0), blank, reduction,
                        zero_infinity);
      },
      "t(5, 4, 3).log_softmax(2), index(2, 9) + 1, [5, 2, 0, 4], [2, 4, 0, 3], 0, 0; t(5, 2, "
      "3).log_softmax(2), index(2, 7) + 1, [5, 2], [2, 5], 0, 2, True");
}

}  // namespace wootz::ops
