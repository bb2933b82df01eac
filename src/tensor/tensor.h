// The expressions that lowerings are written in. They broadcast and promote as PyTorch does, and
// append primitives to a graph.
#pragma once

#include <optional>
#include <type_traits>
#include <vector>

#include "base/error.h"
#include "graph/builder.h"

namespace wootz::ops {

class Tensor;
using Tensors = std::vector<Tensor>;
using MaybeTensor = std::optional<Tensor>;
using Ints = std::vector<int64_t>;
/// Axes are never negative. Dims, as ATen passes them, may be.
using Axes = std::vector<int>;

/// Whether a Tensor may have this dtype.
constexpr bool is_computed(DType dtype) { return dtype <= DType::Complex128; }

/// Applies `op` in the operands' common dtype. Half types compute in float32 and are rounded back.
Tensor apply(ScalarOp op, Tensor x);
Tensor apply(ScalarOp op, Tensor a, Tensor b);

/// A handle to a tensor in a graph, or a Python number: a bool, int64, float64 or complex128 of
/// rank 0, which gives way in type promotion. A complex tensor is two real ones in the graph.
class Tensor {
 public:
  Tensor() = default;
  Tensor(GraphBuilder& graph, Value value)
      : graph_(&graph), value_(value), dtype_(value->dtype), is_number_(false) {}
  /// A literal. It joins the graph of whichever tensor it meets.
  template <class T>
    requires std::is_arithmetic_v<T>
  Tensor(T literal)
      : constant_(literal),
        dtype_(std::is_floating_point_v<T> ? DType::Float64
               : std::is_same_v<T, bool>   ? DType::Bool
                                           : DType::Int64) {}

  /// The parts have one shape, and are both float32 or both float64.
  static Tensor complex(Tensor real, Tensor imaginary);
  /// An int64 or bool number that is a function of the symbols.
  static Tensor number(GraphBuilder& graph, const Sym& value, DType dtype = DType::Int64);
  Tensor number(const Sym& value) const { return number(graph(), value); }
  /// This rank-0 tensor, as a number.
  Tensor as_number() const;
  /// This literal, or this tensor, as a part of `graph`.
  Tensor in(GraphBuilder& graph) const;

  bool is_number() const { return is_number_; }
  /// The value of a number that is known now.
  std::optional<Scalar> constant() const;
  bool is_constant(double value) const { return constant() && constant_.as_double() == value; }
  /// The value of an integer or bool number.
  std::optional<Sym> symbolic() const;

  bool has_graph() const { return graph_ != nullptr; }
  GraphBuilder& graph() const;
  /// Refuses a complex tensor, which is no single value.
  Value value() const;
  Tensor wrap(Value value) const { return {graph(), value}; }

  DType dtype() const { return dtype_; }
  const Shape& shape() const;
  int rank() const { return static_cast<int>(shape().size()); }
  Sym numel() const { return element_count(shape()); }
  /// Counts a negative `dim` from the end. Rank 0 accepts 0 and -1, and has size 1 there.
  int axis(int64_t dim) const;
  Sym size(int64_t dim) const;

  /// A tensor that is not complex is its own real part, and has zeros for the other.
  Tensor real() const;
  Tensor imag() const;

  Tensor to(DType dtype) const;
  /// In float32 if this is of a half type.
  Tensor widened() const;

  // Views. Sizes that are not provably right are checked when the model runs.
  Tensor view(Shape shape, Index position) const;
  Tensor reshape(const Shape& shape) const;
  Tensor broadcast_to(const Shape& shape) const;
  Tensor permute(const Axes& order) const;
  Tensor transpose(int64_t dim_a, int64_t dim_b) const;
  Tensor move_axis(int64_t from, int64_t to) const;
  /// The caller sees to it that the slice lies within the tensor.
  Tensor slice(int64_t dim, const Sym& start, const Sym& length, const Sym& step = 1) const;
  Tensor select(int64_t dim, const Sym& index) const;
  Tensor unsqueeze(int64_t dim) const;
  /// Drops `axes`, which have size 1.
  Tensor squeeze(const Axes& axes) const;
  Tensor flatten(int64_t first = 0, int64_t last = -1) const;
  Tensor unflatten(int64_t dim, const Shape& sizes) const;
  /// This vector laid along `axis` of a tensor of `rank`, ready to broadcast.
  Tensor along(int axis, int rank) const;

  /// The `axes` remain, with size 1.
  Tensor reduce(ReduceOp op, const Axes& axes) const;
  Tensor sum(const Axes& axes) const { return reduce(ReduceOp::Sum, axes); }
  Tensor mean(const Axes& axes) const;

  friend Tensor operator-(Tensor x) { return apply(ScalarOp::Neg, x); }
  friend Tensor operator~(Tensor x) { return apply(ScalarOp::Not, x); }
  friend Tensor operator+(Tensor a, Tensor b) { return apply(ScalarOp::Add, a, b); }
  friend Tensor operator-(Tensor a, Tensor b) { return apply(ScalarOp::Sub, a, b); }
  friend Tensor operator*(Tensor a, Tensor b) { return apply(ScalarOp::Mul, a, b); }
  /// Integers divide and take remainders as they do in C.
  friend Tensor operator/(Tensor a, Tensor b) { return apply(ScalarOp::Div, a, b); }
  friend Tensor operator%(Tensor a, Tensor b) { return apply(ScalarOp::Rem, a, b); }
  friend Tensor operator&(Tensor a, Tensor b) { return apply(ScalarOp::And, a, b); }
  friend Tensor operator|(Tensor a, Tensor b) { return apply(ScalarOp::Or, a, b); }
  friend Tensor operator^(Tensor a, Tensor b) { return apply(ScalarOp::Xor, a, b); }
  friend Tensor operator==(Tensor a, Tensor b) { return apply(ScalarOp::Equal, a, b); }
  friend Tensor operator!=(Tensor a, Tensor b) { return ~(a == b); }
  friend Tensor operator<(Tensor a, Tensor b) { return apply(ScalarOp::Less, a, b); }
  friend Tensor operator<=(Tensor a, Tensor b) { return apply(ScalarOp::LessEqual, a, b); }
  friend Tensor operator>(Tensor a, Tensor b) { return b < a; }
  friend Tensor operator>=(Tensor a, Tensor b) { return b <= a; }

 private:
  Tensor part(Value value) const;
  /// Applies a linear `function` to the value, or to both parts.
  template <class Function>
  Tensor map(const Function& function) const;

  GraphBuilder* graph_ = nullptr;
  Value value_ = nullptr;  // null in a constant number
  Value imaginary_ = nullptr;
  Scalar constant_;
  DType dtype_ = DType::Int64;
  bool is_number_ = true;
};

/// Such as "float32[s0, 3]", or the value of a number.
std::string to_string(const Tensor& tensor);

/// Rejects an argument. The operator's name and its arguments' shapes are added to the message.
template <class... Args>
void require(bool holds, Pattern<Args...> rule, const Args&... args) {
  if (!holds) fail<Args...>(ErrorKind::Value, rule, args...);
}

/// As `require`, but a condition that depends on symbols is checked when the model runs.
template <class... Args>
void check(GraphBuilder& graph, const Sym& condition, Pattern<Args...> rule, const Args&... args) {
  if (condition == 1) return;
  require<Args...>(condition != 0, rule, args...);
  graph.check(condition, wootz::format<Args...>(rule, args...));
}

/// Reports a use of an operator that PyTorch allows and Wootz lacks.
template <class... Args>
void support_only(bool holds, Pattern<Args...> reason, const Args&... args) {
  if (!holds) fail<Args...>(ErrorKind::NotImplemented, reason, args...);
}

int wrap_dim(int64_t dim, int rank);
/// The distinct axes that `dims` name, ascending. None for rank 0.
Axes axes_of(Tensor x, const Ints& dims);
/// The axes from `first` up to, but not including, `end`.
Axes axis_range(int first, int end);
/// Stops a damaged file from asking for millions of results or steps.
int64_t unrolled_count(const Sym& count);

}  // namespace wootz::ops
