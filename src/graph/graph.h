// The graph IR: a list of pure operations on dense tensors, each after its operands.
//
// Nothing is implicit: broadcasts are views, promotions are casts, and a half-precision operator
// is a cast to float32, the arithmetic, and a cast back. A value has no layout until it is
// lowered to loops. Build graphs with GraphBuilder; `verify` states the rules of each primitive.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/dtype.h"
#include "base/error.h"
#include "base/origin.h"
#include "base/scalar.h"
#include "base/shape.h"
#include "device/buffer.h"
#include "graph/scalar_op.h"

namespace wootz {

struct Graph;

/// In the attributes below, variable `d` of an expression is the coordinate along axis `d` of the
/// result (of the updates, in Scatter). See `coordinates`.
namespace prim {

struct Input {
  int index = 0;
  bool operator==(const Input&) const = default;
};

/// A contiguous tensor that is the same on every call. Tied weights share their `data`.
struct Weight {
  std::string name;
  Buffer data;
  bool operator==(const Weight& other) const { return data.same_view(other.data); }
};

/// Every element is `value`, converted to the node's dtype.
struct Full {
  Scalar value;
  bool operator==(const Full&) const = default;
};

/// int64 elements computed from their coordinates and the symbols.
struct Iota {
  Sym expression;
  bool operator==(const Iota&) const = default;
};

/// Its operands all have the result's shape.
struct Pointwise {
  ScalarOp op = ScalarOp::Add;
  bool operator==(const Pointwise&) const = default;
};

/// Converts values as `Tensor.to` does.
struct Cast {
  bool operator==(const Cast&) const = default;
};

/// Reads the same bits as another dtype of the same size.
struct Bitcast {
  bool operator==(const Bitcast&) const = default;
};

/// Each element is the operand's at `position`, which must lie within it.
struct View {
  Index position;
  bool operator==(const View&) const = default;
};

/// Adds `before[d]` and `after[d]` elements of `value` along each axis. Neither is negative.
struct Pad {
  std::vector<Sym> before;
  std::vector<Sym> after;
  Scalar value;
  bool operator==(const Pad&) const = default;
};

struct Concat {
  int axis = 0;
  bool operator==(const Concat&) const = default;
};

/// How Gather and Scatter address a tensor: at `position`, except that the coordinate along
/// `axes[k]` comes from the k-th index operand (int64), and raises if it is out of range.
struct Addressing {
  Index position;
  std::vector<int> axes;
  bool wrap_negative = false;  // whether -1 means the last element
  bool operator==(const Addressing&) const = default;
};

/// Operands: the source, then index tensors of the result's shape.
struct Gather {
  Addressing addressing;
  bool operator==(const Gather&) const = default;
};

/// Operands: a base, updates, then index tensors of the updates' shape. The result is the base
/// with each update stored, or folded in with `combine`, in row-major order. Without index
/// tensors it is a write through a view, and no two updates may address one element.
struct Scatter {
  Addressing addressing;
  std::optional<ScalarOp> combine;
  bool operator==(const Scatter&) const = default;
};

/// The ascending `axes` remain, with size 1. A position counts in row-major order over them.
struct Reduce {
  ReduceOp op = ReduceOp::Sum;
  std::vector<int> axes;
  bool operator==(const Reduce&) const = default;
};

/// The inclusive running Sum, Product, Max or Min.
struct Scan {
  ReduceOp op = ReduceOp::Sum;
  int axis = 0;
  bool operator==(const Scan&) const = default;
};

/// The int64 positions that sort along `axis`. The sort is stable, and NaN is the largest value.
/// The result may be shorter than the operand along that axis, and then has the first positions.
struct ArgSort {
  int axis = 0;
  bool descending = false;
  /// Only the result's last position must be in its place. The others may come in any order.
  bool orders_only_last = false;
  bool operator==(const ArgSort&) const = default;
};

/// How the right side of a MatMul holds several steps along K in each 32-bit word. See packing.h.
enum class Packing : uint8_t {
  None,
  BFloat16s,
  Bytes,
  SmallBytes,
  Nibbles,
  CentredNibbles,
  OffsetNibbles,
  Float4s,
};

/// [batch..., M, K] times [batch..., K, N], in a type of 32 or 64 bits. The batch axes are equal.
/// In float32 the right side may be of any narrower type, which converts as it is read.
/// On a GPU both sides may be of one half type instead.
struct MatMul {
  Packing packing = Packing::None;
  bool operator==(const MatMul&) const = default;
};

/// [N, C, spatial...] with [O, C / groups, window...], in float32 or float64, without bias.
struct Convolution {
  std::vector<int64_t> stride;
  std::vector<int64_t> dilation;
  std::vector<int64_t> pad_before;
  std::vector<int64_t> pad_after;
  int64_t groups = 1;
  bool operator==(const Convolution&) const = default;
};

/// The three tensors of a convolution. Any two give the third, by products in Winograd's domain.
enum class WinogradSide : uint8_t { Image, Filter, Result };

/// Tiles are squares of planes [N, C, H, W], or runs of lines [N, C, L]. See winograd.h.
struct WinogradTiling {
  /// The results along each axis of a tile, and the taps of the filter that it is multiplied by.
  int tile = 2;
  int taps = 3;
  std::vector<int64_t> pad_before{0, 0};
  /// Of lines only. The tiles that interleave then count as columns.
  int64_t dilation = 1;

  bool is_of_lines() const { return pad_before.size() == 1; }
  int points() const {
    return is_of_lines() ? tile + taps - 1 : (tile + taps - 1) * (tile + taps - 1);
  }
  bool operator==(const WinogradTiling&) const = default;
};

/// Cuts its operand, padded with zeros, into tiles, and transforms each:
/// [points, N, rows of tiles, columns of tiles, C].
struct WinogradInput {
  WinogradTiling tiling;
  WinogradSide side = WinogradSide::Image;
  bool operator==(const WinogradInput&) const = default;
};

/// The way back from such a shape to a result or a filter, which the tiles may overhang. Two more
/// operands are those of the Convolution that this equals, for tiles that would be inaccurate.
struct WinogradOutput {
  WinogradTiling tiling;
  WinogradSide side = WinogradSide::Result;
  int64_t groups = 1;
  bool operator==(const WinogradOutput&) const = default;
};

/// softmax(scale * Q K^T + bias) V, in float32 or float64. Operands: Q [batch..., L, D],
/// K [batch..., S, D], V [batch..., S, E] and, optionally, the bias [batch..., L, S]. With
/// `causal`, query i sees keys 0 to i. A query that sees no key gives zeros, or NaN as a
/// plain softmax does.
struct Attention {
  /// Adding a number this low to any usual score gives that number.
  static constexpr double kLowBias = -1e30;

  double scale = 1;
  bool causal = false;
  bool nan_if_masked = false;
  /// Such a bias takes the place even of a NaN or an infinity, as `masked_fill` does.
  bool low_bias_replaces = false;
  bool operator==(const Attention&) const = default;
};

/// Attention whose scaled products pass through a function. Operands: Q, K and V of rank 4; for
/// each square of `kBlock` queries and keys, a bool that is false if all of its scores are minus
/// infinity; and the tensors that the function reads, each a Materialize.
struct FlexAttention {
  static constexpr int kBlock = 32;
  static constexpr int kFirstCaptured = 4;
  /// The score, then its batch, head, query and key as integers. The captured tensors follow.
  static constexpr int kArguments = 5;

  Attention attention;
  /// From inputs of rank 0, and the captured ones, to the new score. See `works_by_element`.
  std::shared_ptr<const Graph> score_function;
  bool operator==(const FlexAttention&) const = default;
};

/// What the two passes of an attention that is trained share. Their operands start as those of an
/// Attention. With dropout, uint32 tickets of the queries and of the keys follow, [batch..., L, 1]
/// and [batch..., S, 1]: see dropout.h.
struct TrainedAttention {
  Attention attention;
  bool has_bias = false;
  double dropout = 0;

  size_t first_ticket() const { return has_bias ? 4 : 3; }
  size_t operand_count() const { return first_ticket() + (dropout != 0 ? 2 : 0); }
  bool operator==(const TrainedAttention&) const = default;
};

struct AttentionForward {
  /// Its SideResult, [batch..., L, 1]: the log of the sum of exp over a query's scores, or 0.
  static constexpr int kLogSums = 0;

  TrainedAttention form;
  bool operator==(const AttentionForward&) const = default;
};

/// The gradient of K. Those of Q and V are its SideResults.
struct AttentionBackward {
  /// After the operands of the forward pass. A dot is that of a row of the result with its
  /// gradient, and they have the shape of the log-sums.
  enum Operand : uint8_t { Gradient, LogSums, Dots, OwnOperands };
  enum Side : uint8_t { OfQueries, OfValues };

  TrainedAttention form;
  bool operator==(const AttentionBackward&) const = default;
};

/// A further tensor that the template of its operand writes.
struct SideResult {
  int index = 0;
  bool operator==(const SideResult&) const = default;
};

enum class RoutineKind : uint8_t;

/// An algorithm that needs loops of its own, as routines.h lists them. The operands and the result
/// start with the same `batch_rank` axes.
struct Routine {
  RoutineKind kind{};
  int batch_rank = 0;
  /// Flags, for a kind that has several forms.
  int form = 0;
  bool operator==(const Routine&) const = default;
};

/// A loop for each element, which ends when that element is done. The operands have the result's
/// shape, and `body` is pointwise work on values of rank 0.
struct ElementLoop {
  /// The body's inputs are the element's row-major position, the operands, then what is carried.
  static constexpr int kFirstOperand = 1;
  /// Its outputs. After these come the first and the next value of each that is carried.
  enum Output : uint8_t {
    Starts,     // whether there is a first step; like the next, it uses nothing that is carried
    Otherwise,  // the result if there is none
    Outcome,    // the result if this step is the last
    GoesOn,
    FirstCarried,
  };

  std::shared_ptr<const Graph> body;
  int64_t most_steps = 1;
  bool operator==(const ElementLoop&) const = default;
};

enum class SparseSide : uint8_t { Left, Right, Result };

/// A MatMul of which one matrix is only some of its blocks, [batch..., blocks, height, width].
/// Two more operands say where those lie: see sparse.h. The factors may be of a half type.
struct SparseMatMul {
  SparseSide side = SparseSide::Left;
  bool operator==(const SparseMatMul&) const = default;
};

/// A MatMul whose right matrix has two of each four elements down a column. Operands: the left
/// matrix, those elements, which may be of a half type, and their positions: see sparse.h.
struct SemiStructuredMatMul {
  bool operator==(const SemiStructuredMatMul&) const = default;
};

/// [M, K] times, for each row, the matrix of [E, K, N] that a third operand, int64 [M], names. It
/// is fastest if equal names are neighbours. The matrices may be of a half type.
struct ExpertMatMul {
  bool operator==(const ExpertMatMul&) const = default;
};

/// float32 [M, K] as the int8 groups that a QuantizedMatMul with weights of `bits` takes.
struct QuantizeRows {
  int bits = 8;
  bool operator==(const QuantizeRows&) const = default;
};

/// Operands: quantised rows, the words and the scales of the weights, as in quantized_groups.h,
/// and optionally each row's expert, as for an ExpertMatMul. The result is float32 [M, N].
struct QuantizedMatMul {
  int bits = 8;
  bool operator==(const QuantizedMatMul&) const = default;
};

/// Which of the tokens up to its own a token attends to, and how. A zero leaves a part out.
struct AttentionRule {
  double scale = 1;
  /// It sees this many, with itself.
  int64_t window = 0;
  /// It sees those from the last multiple of this.
  int64_t chunk = 0;
  /// A score s becomes softcap * tanh(s / softcap).
  double softcap = 0;
  bool operator==(const AttentionRule&) const = default;
};

/// Each token attends to its own sequence, whose earlier tokens are in a cache. Operands: queries
/// [T, H, D], the new keys [T, G, D] and values [T, G, E], and optionally a sink [H], which is a
/// score with no value. `attach_cache` turns it into the next two, and nothing else can run it.
struct SequenceAttention {
  AttentionRule rule;
  bool operator==(const SequenceAttention&) const = default;
};

/// Attention over runs of a cache, as base/paged_cache.h lays it out. Operands: queries [T, H, D],
/// keys [pages, G, D, page], values [pages, G, page, E rounded up to 16], the spans, the page table
/// and, if the keys and values are int8, the scales of each, [pages, G, page]. The result,
/// [parts, H, E + 2], holds sums of weighted values, the largest score and the sum of the weights.
struct PagedAttention {
  AttentionRule rule;
  bool operator==(const PagedAttention&) const = default;
};

/// Joins each token's parts into its result, [T, H, E]. Operands: the parts, where each token's
/// parts end, and optionally the sinks.
struct JoinAttention {
  bool operator==(const JoinAttention&) const = default;
};

/// The operand, stored in row-major order. Passes use it to fix a layout.
struct Materialize {
  bool operator==(const Materialize&) const = default;
};

/// Sets `symbol` to the value of a rank-0 int64 operand, for later nodes. It has no result.
struct BindSymbol {
  int symbol = 0;
  bool operator==(const BindSymbol&) const = default;
};

/// Raises if `condition` is 0. It has no operand and no result.
struct Check {
  Sym condition;
  std::string message;
  ErrorKind kind = ErrorKind::Value;
  bool operator==(const Check&) const = default;
};

/// Operands: a rank-0 bool, then the inputs of both branches, whose outputs have equal types.
struct Cond {
  std::shared_ptr<const Graph> then_branch;
  std::shared_ptr<const Graph> else_branch;
  bool operator==(const Cond&) const = default;
};

/// Operands: the carried values, then fixed ones. Both graphs take them all. `test` gives a
/// rank-0 bool; `body` gives the next carried values, of the same types.
struct While {
  std::shared_ptr<const Graph> test;
  std::shared_ptr<const Graph> body;
  bool operator==(const While&) const = default;
};

/// Calls the function that the host registered as `function`, on row-major tensors. It runs on
/// every call, whether or not its results are used.
struct HostCall {
  struct Type {
    DType dtype = DType::Float32;
    Shape shape;
    bool operator==(const Type&) const = default;
  };
  std::string function;
  std::vector<Type> results;
  bool operator==(const HostCall&) const = default;
};

/// One result of a Cond, While or HostCall.
struct Result {
  int index = 0;
  bool operator==(const Result&) const = default;
};

}  // namespace prim

using Primitive = std::variant<
    prim::Input, prim::Weight, prim::Full, prim::Iota, prim::Pointwise, prim::Cast, prim::Bitcast,
    prim::View, prim::Pad, prim::Concat, prim::Gather, prim::Scatter, prim::Reduce, prim::Scan,
    prim::ArgSort, prim::MatMul, prim::Convolution, prim::WinogradInput, prim::WinogradOutput,
    prim::Attention, prim::FlexAttention, prim::AttentionForward, prim::AttentionBackward,
    prim::SideResult, prim::Routine, prim::ElementLoop, prim::SparseMatMul,
    prim::SemiStructuredMatMul, prim::ExpertMatMul, prim::QuantizeRows, prim::QuantizedMatMul,
    prim::SequenceAttention, prim::PagedAttention, prim::JoinAttention, prim::Materialize,
    prim::BindSymbol, prim::Check, prim::Cond, prim::While, prim::HostCall, prim::Result>;

struct Node;
/// A tensor is known by the node that computes it.
using Value = const Node*;
using Values = std::vector<Value>;

struct Node {
  int id = 0;  // the position in its graph
  Primitive primitive;
  Values operands;
  DType dtype = DType::Bool;
  Shape shape;
  std::shared_ptr<const Origin> origin;  // may be null

  template <class P>
  const P* as() const {
    return std::get_if<P>(&primitive);
  }
  template <class... Ps>
  bool is() const {
    return (std::holds_alternative<Ps>(primitive) || ...);
  }
  int rank() const { return static_cast<int>(shape.size()); }
  /// Whether the node must stay though nothing uses it.
  bool has_effect() const { return is<prim::BindSymbol, prim::Check, prim::HostCall>(); }
  /// Whether Result nodes give its values.
  bool has_results() const { return is<prim::Cond, prim::While, prim::HostCall>(); }
  /// Whether it is a step of its own, which reads its operands from memory in row-major order.
  bool is_step() const { return has_results() || is<prim::BindSymbol>(); }
};

/// Null for any primitive but the two passes.
inline const prim::TrainedAttention* trained_attention(const Primitive& primitive) {
  if (const auto* forward = std::get_if<prim::AttentionForward>(&primitive)) return &forward->form;
  const auto* backward = std::get_if<prim::AttentionBackward>(&primitive);
  return backward != nullptr ? &backward->form : nullptr;
}

/// What a view shows, or any other value itself.
inline Value source_of(Value x) { return x->is<prim::View>() ? x->operands[0] : x; }

struct NamedValue {
  std::string name;
  Value value = nullptr;
};

/// After a call, input number `input` holds `value`.
struct Mutation {
  int input = 0;
  Value value = nullptr;
};

struct Graph {
  std::vector<std::unique_ptr<Node>> nodes;
  std::vector<NamedValue> inputs;
  std::vector<NamedValue> outputs;
  std::vector<Mutation> mutations;
  /// Symbol ids are below this. Subgraphs share the symbols of the outermost graph, which counts
  /// them all.
  int symbol_count = 0;
  /// The inputs and outputs that callers see as complex. Here each has a last axis of its two
  /// parts. `compile` notes them before the passes run, so no pass need keep them.
  std::vector<int> complex_inputs;
  std::vector<int> complex_outputs;
};

/// The primitive's name, such as "matmul".
std::string name_of(const Primitive& primitive);
/// The name and the attributes.
std::string to_string(const Primitive& primitive);
std::string to_string(const Node& node);
std::string to_string(const Graph& graph);

/// Throws an error that shows the node and the rule that it breaks.
void verify(const Node& node);
void verify(const Graph& graph);

}  // namespace wootz
