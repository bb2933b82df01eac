#include "passes/decoding/attach_cache.h"

#include <limits>
#include <map>
#include <set>
#include <utility>

#include "base/paged_cache.h"
#include "graph/rewrite.h"
#include "passes/precision/encodings.h"
#include "tensor/elementwise.h"

namespace wootz {
namespace {

using ops::Tensor;

/// The rows of a page that one layer has, in each array.
struct Place {
  int64_t keys = 0;
  int64_t values = 0;
  int64_t scales = 0;
};

/// Layers that share their keys and values share their place.
using Pair = std::pair<Value, Value>;
Pair pair_of(Value attention) { return {attention->operands[1], attention->operands[2]}; }

int64_t blocks_of(Value values) { return ceil_div(values->shape[2], kValueBlock).offset(); }

/// One array of the cache, [pages, rows, page] or [pages, rows, page, block], as it stands.
class Array {
 public:
  Array() = default;
  Array(GraphBuilder& b, const std::string& name, DType dtype, Shape shape)
      : input_(b.input(name, dtype, std::move(shape))), latest_(input_) {}

  /// `updates` are [T, rows] or [T, rows, block], and each token has a page and a slot in it.
  void write(int64_t first_row, Tensor updates, Tensor pages, Tensor slots) {
    const auto spread = [&](Tensor x) {
      return x.along(0, updates.rank()).broadcast_to(updates.shape()).value();
    };
    Index at = coordinates(updates.shape());
    at[1] = at[1] + first_row;
    at.insert(at.begin() + 2, 0);
    latest_ = updates.graph().scatter(latest_, updates.value(), {spread(pages), spread(slots)},
                                      {.position = at, .axes = {0, 2}});
  }

  /// `position` says where an element of [pages, ...sizes] lies in its page.
  Value view(GraphBuilder& b, Shape sizes,
             const std::function<Index(const Index&)>& position) const {
    sizes.insert(sizes.begin(), latest_->shape[0]);
    const Index at = coordinates(sizes);
    Index place = position(at);
    place.insert(place.begin(), at[0]);
    return b.view(latest_, sizes, place);
  }

  void finish(Graph& graph) const {
    if (input_ != nullptr) graph.mutations.push_back({input_->as<prim::Input>()->index, latest_});
  }

 private:
  Value input_ = nullptr;
  Value latest_ = nullptr;
};

class Attacher {
 public:
  Attacher(const Graph& graph, DType dtype) : graph_(graph), dtype_(dtype) {}

  Graph run() {
    b_.graph().symbol_count = graph_.symbol_count;
    Values own;
    for (const auto& [name, input] : graph_.inputs) {
      if (own.size() == kPages) add_tables();
      own.push_back(b_.input(name, input->dtype, input->shape));
    }
    if (own.size() == kPages) add_tables();
    add_arrays();
    copy_into(b_, graph_, own, [&](GraphBuilder&, Value old, const Values& operands) {
      return old->is<prim::SequenceAttention>() ? attend(old, operands) : nullptr;
    });
    for (const Array* array : {&keys_, &values_, &scales_}) array->finish(b_.graph());
    Graph result = b_.finish();
    remove_dead_nodes(result);
    return result;
  }

 private:
  Tensor input(DecoderInput which) { return {b_, b_.graph().inputs[which].value}; }
  Sym new_size(int64_t hint) {
    return Sym::symbol(b_.graph().symbol_count++, {1, INT32_MAX}, hint);
  }
  bool has_scales() const { return dtype_ == DType::Int8; }

  void add_tables() {
    const Sym tokens = input(kTokens).size(0);
    b_.input("pages", DType::Int64, {tokens});
    b_.input("spans", DType::Int32, {new_size(4), kSpanFields});
    b_.input("page_table", DType::Int32, {new_size(16)});
    b_.input("part_ends", DType::Int32, {tokens});
    b_.input("parts", DType::UInt8, {new_size(tokens.hint()), 0});
  }

  void add_arrays() {
    Place end;
    for (const auto& node : graph_.nodes) {
      if (!node->is<prim::SequenceAttention>()) continue;
      if (!places_.emplace(pair_of(node.get()), end).second) continue;
      const auto [keys, values] = pair_of(node.get());
      const int64_t heads = keys->shape[1].offset();
      end.keys += heads * keys->shape[2].offset();
      end.values += heads * blocks_of(values);
      end.scales += 2 * heads;
    }
    if (places_.empty()) return;
    const Sym pages = new_size(16);
    keys_ = Array(b_, "keys", dtype_, {pages, end.keys, kPageTokens});
    values_ = Array(b_, "values", dtype_, {pages, end.values, kPageTokens, kValueBlock});
    if (has_scales())
      scales_ = Array(b_, "scales", DType::Float32, {pages, end.scales, kPageTokens});
  }

  void write(Array& array, int64_t first_row, Tensor updates) {
    array.write(first_row, updates, input(kPages), input(kPositions) & (kPageTokens - 1));
  }

  /// As the cache holds it. Bytes have a scale for each token and head, which this stores.
  Tensor narrowed(Tensor x, int64_t scale_row) {
    if (dtype_ == DType::Float32) return x;
    if (!has_scales()) return clamp(x, -ops::largest(dtype_), ops::largest(dtype_)).to(dtype_);
    const Tensor scale =
        maximum(abs(x).reduce(ReduceOp::Max, {2}) / INT8_MAX, std::numeric_limits<float>::min());
    write(scales_, scale_row, scale.squeeze({2}));
    return apply(ScalarOp::Round, x / scale).to(DType::Int32).to(dtype_);
  }

  Value attend(Value old, const Values& operands) {
    const Tensor query(b_, operands[0]);
    const Tensor keys(b_, operands[1]);
    const Tensor values(b_, operands[2]);
    const Sym heads = keys.size(1);
    const Sym depth = keys.size(2);
    const int64_t blocks = blocks_of(operands[2]);
    const Place place = places_.at(pair_of(old));
    if (written_.insert(pair_of(old)).second) {
      write(keys_, place.keys, narrowed(keys, place.scales).flatten(1));
      const Tensor columns =
          encodings::padded(narrowed(values, place.scales + heads.offset()), 2, kValueBlock);
      write(values_, place.values, columns.reshape({query.size(0), heads * blocks, kValueBlock}));
    }

    Values paged{
        query.value(),
        keys_.view(
            b_, {heads, depth, kPageTokens},
            [&](const Index& at) -> Index { return {place.keys + at[1] * depth + at[2], at[3]}; }),
        values_.view(b_, {heads, kPageTokens, blocks * kValueBlock},
                     [&](const Index& at) -> Index {
                       return {place.values + at[1] * blocks + floor_div(at[3], kValueBlock), at[2],
                               mod(at[3], kValueBlock)};
                     }),
        input(kSpans).value(), input(kPageTable).value()};
    for (int side = 0; side < 2 && has_scales(); ++side) {
      paged.push_back(scales_.view(b_, {heads, kPageTokens}, [&](const Index& at) -> Index {
        return {place.scales + side * heads + at[1], at[2]};
      }));
    }
    Value parts =
        b_.add(prim::PagedAttention{old->as<prim::SequenceAttention>()->rule}, paged,
               DType::Float32, {input(kParts).size(0), query.size(1), values.size(2) + 2});
    Values joined{parts, input(kPartEnds).value()};
    if (operands.size() > 3) joined.push_back(operands[3]);
    return b_.add(prim::JoinAttention{}, joined, DType::Float32, old->shape);
  }

  const Graph& graph_;
  DType dtype_;
  GraphBuilder b_;
  Array keys_;
  Array values_;
  Array scales_;
  std::map<Pair, Place> places_;
  std::set<Pair> written_;
};

}  // namespace

Graph attach_cache(const Graph& graph, DType dtype) { return Attacher(graph, dtype).run(); }

}  // namespace wootz
