// The backward forms of activations, softmax and indexing. Rarer ones reach Wootz decomposed.
#include <numbers>

#include "aten/families/families.h"
#include "tensor/addressing.h"

namespace wootz::ops {
namespace {

Tensor gelu_backward(Tensor gradient, Tensor x, std::string_view approximate) {
  using namespace std::numbers;
  if (approximate == "none") {
    const Tensor cumulative = 0.5 * (1 + apply(ScalarOp::Erf, x * (sqrt2 / 2)));
    const Tensor density = exp(x * x * -0.5) * (inv_sqrtpi / sqrt2);
    return gradient * (cumulative + x * density);
  }
  require(approximate == "tanh", "approximate must be 'none' or 'tanh'");
  constexpr double kScale = sqrt2 * inv_sqrtpi;
  constexpr double kCubic = 0.044715;
  const Tensor square = x * x;
  const Tensor gate = tanh((x + square * x * kCubic) * kScale);
  const Tensor inner_slope = (1 + square * (3 * kCubic)) * kScale;
  return gradient * (0.5 * (1 + gate) + 0.5 * x * (1 - gate * gate) * inner_slope);
}

Tensor silu_backward(Tensor gradient, Tensor x) {
  const Tensor gate = sigmoid(x);
  return gradient * gate * (1 + x * (1 - gate));
}

Tensor softmax_backward(Tensor gradient, Tensor output, int64_t dim, DType dtype) {
  gradient = gradient.widened();
  output = output.widened();
  return (output * (gradient - (gradient * output).sum(axes_of(output, {dim})))).to(dtype);
}

Tensor log_softmax_backward(Tensor gradient, Tensor output, int64_t dim, DType dtype) {
  gradient = gradient.widened();
  return (gradient - exp(output.widened()) * gradient.sum(axes_of(output, {dim}))).to(dtype);
}

Tensor select_backward(Tensor gradient, const Shape& shape, int64_t dim, const Sym& index) {
  const Tensor zeros = full(gradient.graph(), gradient.dtype(), shape, 0);
  const int axis = zeros.axis(dim);
  const Tensor position = arange(zeros.graph(), shape.at(axis)).along(axis, zeros.rank());
  return where(position == zeros.number(checked_index(zeros, axis, index)),
               gradient.unsqueeze(axis), zeros);
}

Tensor slice_backward(Tensor gradient, const Shape& shape, int64_t dim, const Sym& start,
                      const Sym& end, int64_t step) {
  const Tensor zeros = full(gradient.graph(), gradient.dtype(), shape, 0);
  const int axis = zeros.axis(dim);
  const Slice slice(zeros.size(axis), start, end, step);
  return write_through(
      zeros, [&](Tensor x) { return x.slice(axis, slice.start, slice.length, step); }, gradient);
}

Tensor embedding_backward(Tensor gradient, Tensor indices, const Sym& rows, const Sym& padding,
                          bool scale_by_frequency) {
  GraphBuilder& graph = gradient.graph();
  indices = indices.flatten().to(DType::Int64);
  gradient = gradient.reshape({indices.numel(), gradient.size(-1)});
  if (scale_by_frequency) {
    const Tensor count = take_slices(tally(rows, indices), 0, indices);
    gradient = gradient * (1 / count.to(DType::Float64)).to(gradient.dtype()).unsqueeze(1);
  }
  if (padding != -1)
    gradient = where((indices == indices.number(padding)).unsqueeze(1), false, gradient);
  const Tensor zeros = full(graph, gradient.dtype(), {rows, gradient.size(1)}, 0);
  return Selection::slices(zeros, 0, indices).write(zeros, gradient, ScalarOp::Add);
}

}  // namespace

void declare_gradients(Family& ops) {
  using enum Compute;
  ops.add("threshold_backward(Tensor grad_output, Tensor self, Scalar threshold) -> Tensor",
          [](Tensor gradient, Tensor x, Tensor threshold) {
            return where(x <= full_like(x, threshold), 0, gradient);
          });
  ops.add("gelu_backward(Tensor grad_output, Tensor self, *, str approximate='none') -> Tensor",
          Floating, gelu_backward, "; approximate='tanh'");
  ops.add("silu_backward(Tensor grad_output, Tensor self) -> Tensor", Floating, silu_backward);
  ops.add("sigmoid_backward(Tensor grad_output, Tensor output) -> Tensor", Floating,
          [](Tensor gradient, Tensor output) { return gradient * (1 - output) * output; })
      .with(Complex::SigmoidGradient);
  ops.add("tanh_backward(Tensor grad_output, Tensor output) -> Tensor", Floating,
          [](Tensor gradient, Tensor output) { return gradient * (1 - output * output); })
      .with(Complex::TanhGradient);
  ops.add(
      "native_dropout_backward(Tensor grad_output, Tensor mask, float scale) -> Tensor",
      [](Tensor gradient, Tensor mask, Tensor scale) { return gradient * mask * scale; },
      "mask=mask(3, 19), scale=1.25");
  ops.add(
      "_softmax_backward_data(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype) "
      "-> Tensor",
      softmax_backward, "t(3, 19), t(3, 19).softmax(1), 1, t().dtype");
  ops.add(
      "_log_softmax_backward_data(Tensor grad_output, Tensor output, int dim, ScalarType "
      "input_dtype) -> Tensor",
      log_softmax_backward, "t(3, 19), t(3, 19).log_softmax(0), 0, t().dtype");
  ops.add(
         "select_backward(Tensor grad_output, SymInt[] input_sizes, int dim, SymInt index) -> "
         "Tensor",
         select_backward, "t(3, 19), [3, 4, 19], 1, -1; t(), [5], 0, 2")
      .with(Complex::ByParts);
  ops.add(
         "slice_backward(Tensor grad_output, SymInt[] input_sizes, int dim, SymInt start, SymInt "
         "end, "
         "SymInt step) -> Tensor",
         slice_backward, "t(3, 19), [3, 25], 1, 2, -4, 1; t(3, 19), [9, 19], 0, 1, 2**63 - 1, 3")
      .with(Complex::ByParts);
  ops.add(
         "embedding_dense_backward(Tensor grad_output, Tensor indices, SymInt num_weights, SymInt "
         "padding_idx, bool scale_grad_by_freq) -> Tensor",
         Widened, embedding_backward,
         "t(2, 6, 19), index(5, 2, 6), 5, -1, False; t(12, 3), index(4, 12), 6, 1, True")
      .with(Complex::ByParts);
}

}  // namespace wootz::ops
