// Bands share their kernels, since a constant offset is no part of a nest, and they share their
// intermediates' memory, since each band's are dead before the next begins.
#include "passes/tile_chains.h"

#include <algorithm>
#include <map>
#include <optional>

#include "graph/analysis.h"
#include "graph/rewrite.h"

namespace wootz {
namespace {

/// A smaller intermediate stays in the last-level cache anyway.
constexpr int64_t kLargeBytes = 3 << 20;
constexpr int64_t kBandBytes = 1 << 20;
/// Each band reads all the weights, which this many rows repay.
constexpr int64_t kFewestRows = 256;
constexpr int64_t kMostBands = 32;
/// Neighbouring bands both compute the rows that their windows share.
constexpr double kMostWork = 1.08;
/// Bands are whole tiles of Winograd's method.
constexpr int64_t kBandMultiple = 4;

int64_t bytes_of(Value x) { return element_count(x->shape).offset() * size_in_bytes(x->dtype); }

bool contracts(Value x) { return x->is<prim::MatMul, prim::Convolution>(); }

/// The rows of a contraction: the places at which it applies all its weights.
int64_t rows_of(Value x) {
  const Sym& columns = x->is<prim::MatMul>() ? x->shape.back() : x->shape[1];
  return element_count(x->shape).offset() / columns.offset();
}

double work_of(Value x) {
  return static_cast<double>(rows_of(x)) *
         static_cast<double>(element_count(x->operands[1]->shape).offset());
}

/// The nodes that nothing outside reads but through the last, the root.
struct Chain {
  int64_t largest_intermediate = 0;
  int64_t fewest_rows = INT64_MAX;
  double work = 0;
};

struct Link {
  Value root = nullptr;
  int depth = 0;  // the contractions between the node and the root
  bool operator==(const Link&) const = default;
};

class Chains {
 public:
  explicit Chains(const Graph& graph) : links_(graph.nodes.size()) {
    const std::vector<bool> constant = find_constants(graph);
    std::vector<int> unseen_users = count_users(graph);
    for (size_t id = graph.nodes.size(); id-- > 0;) {
      Value x = graph.nodes[id].get();
      Link& link = links_[id];
      const bool is_layer = contracts(x) && constant[x->operands[1]->id] &&
                            (x->is<prim::Convolution>() || x->rank() == 2);
      if (constant[id] || !is_static(x->shape) || element_count(x->shape) == 0 ||
          !(is_layer || x->is<prim::Pointwise, prim::Cast, prim::View>()) ||
          !std::ranges::all_of(x->operands, [](Value y) { return is_static(y->shape); })) {
        link = {};
        continue;
      }
      if (link.root == nullptr || unseen_users[id] > 0 || !belongs(x, link)) link = {x, 0};
      if (is_layer) note_layer(x, link);
      const Link next{link.root, link.depth + (is_layer ? 1 : 0)};
      for (Value operand : x->operands) {
        Link& theirs = links_[operand->id];
        if (theirs.root == nullptr) theirs = next;
        if (theirs == next) --unseen_users[operand->id];
      }
    }
  }

  const Chain* ending_in(Value x) const {
    const auto found = chains_.find(x);
    return found == chains_.end() ? nullptr : &found->second;
  }
  bool holds(Value root, Value x) const { return links_[x->id].root == root; }

 private:
  static bool belongs(Value x, const Link& link) {
    return link.depth == 0 ? element_count(x->shape) == element_count(link.root->shape)
                           : bytes_of(x) >= kBandBytes;
  }

  void note_layer(Value layer, const Link& link) {
    Chain& chain = chains_[link.root];
    if (link.depth > 0)
      chain.largest_intermediate = std::max(chain.largest_intermediate, bytes_of(layer));
    chain.fewest_rows = std::min(chain.fewest_rows, rows_of(layer));
    chain.work += work_of(layer);
  }

  std::vector<Link> links_;
  std::map<Value, Chain> chains_;
};

struct Band {
  int axis = 0;
  int64_t start = 0;
  int64_t length = 0;
  auto operator<=>(const Band&) const = default;
};

/// Computes bands of a chain's nodes from bands of their operands.
class Slicer {
 public:
  Slicer(GraphBuilder& b, const Copies& copy, const Chains& chains, Value root)
      : b_(b), copy_(copy), chains_(chains), root_(root) {}

  /// Null if the chain cannot be cut along the axis.
  Value band_of(Value x, const Band& band) {
    if (!chains_.holds(root_, x)) return b_.slice(copy_(x), band.axis, band.start, band.length);
    const auto [found, is_new] = bands_.try_emplace({x, band});
    if (is_new) found->second = compute(x, band);
    return found->second;
  }
  double work() const { return work_; }

 private:
  Value compute(Value x, const Band& band) {
    Shape shape = x->shape;
    shape[band.axis] = band.length;
    if (const auto* view = x->as<prim::View>()) return through_view(x, view->position, shape, band);
    Primitive primitive = x->primitive;
    Band read = band;
    if (auto* window = std::get_if<prim::Convolution>(&primitive)) {
      if (band.axis == 1) return nullptr;
      if (band.axis > 1) read = under_windows(x, *window, band);
    } else if (x->is<prim::MatMul>() && band.axis != 0) {
      return nullptr;
    }
    Values operands;
    for (Value operand : x->operands) {
      const bool is_weight = contracts(x) && !operands.empty();
      if (read.length <= 0) return nullptr;
      if (operands.emplace_back(is_weight ? copy_(operand) : band_of(operand, read)) == nullptr)
        return nullptr;
    }
    b_.set_origin(x->origin);
    Value result = b_.add(primitive, operands, x->dtype, shape);
    if (contracts(x)) work_ += work_of(result);
    return result;
  }

  /// The band of the input that a convolution reads. `window` gets that band's padding.
  static Band under_windows(Value x, prim::Convolution& window, const Band& band) {
    const size_t d = band.axis - 2;
    const int64_t reach = (x->operands[1]->shape[band.axis].offset() - 1) * window.dilation[d] + 1;
    const int64_t size = x->operands[0]->shape[band.axis].offset();
    const int64_t begin = band.start * window.stride[d] - window.pad_before[d];
    const int64_t end = begin + (band.length - 1) * window.stride[d] + reach;
    window.pad_before[d] = std::max<int64_t>(-begin, 0);
    window.pad_after[d] = std::max<int64_t>(end - size, 0);
    const int64_t start = std::max<int64_t>(begin, 0);
    return {band.axis, start, std::min(end, size) - start};
  }

  /// The view must narrow exactly one axis of its operand.
  Value through_view(Value x, const Index& whole, const Shape& shape, const Band& band) {
    Value source = x->operands[0];
    Index at = coordinates(shape);
    at[band.axis] = at[band.axis] + band.start;
    Index position = evaluate_at(whole, at);
    if (!chains_.holds(root_, source)) return b_.view(copy_(source), shape, position);
    std::optional<Band> read;
    for (int d = 0; d < source->rank(); ++d) {
      const auto [low, high] = position[d].bounds();
      if (low <= 0 && high >= source->shape[d].offset() - 1) continue;
      if (read || low < 0 || high >= source->shape[d].offset()) return nullptr;
      read = Band{d, low, high - low + 1};
      position[d] = position[d] - low;
    }
    Value part = read ? band_of(source, *read) : nullptr;
    return part != nullptr ? b_.view(part, shape, position) : nullptr;
  }

  GraphBuilder& b_;
  const Copies& copy_;
  const Chains& chains_;
  Value root_;
  std::map<std::pair<Value, Band>, Value> bands_;
  double work_ = 0;
};

Value in_bands(GraphBuilder& b, Slicer slicer, Value root, const Chain& chain, int axis) {
  const int64_t extent = root->shape[axis].offset();
  const int64_t wanted = std::min({ceil_div(chain.largest_intermediate, kBandBytes).offset(),
                                   chain.fewest_rows / kFewestRows, kMostBands});
  if (wanted < 2) return nullptr;
  int64_t length = ceil_div(extent, wanted).offset();
  if (axis > 0) length = ceil_div(length, kBandMultiple).offset() * kBandMultiple;
  if (length >= extent) return nullptr;
  Values bands;
  for (int64_t start = 0; start < extent; start += length) {
    Value band = slicer.band_of(root, {axis, start, std::min(length, extent - start)});
    if (band == nullptr || slicer.work() > kMostWork * chain.work) return nullptr;
    bands.push_back(band);
  }
  return b.concat(bands, axis);
}

}  // namespace

Graph tile_chains(const Graph& graph) {
  const Chains chains(graph);
  return rewrite_widely(graph, [&](GraphBuilder& b, Value old, const Copies& copy) -> Value {
    const Chain* chain = chains.ending_in(old);
    if (chain == nullptr || chain->largest_intermediate < kLargeBytes) return nullptr;
    for (int axis = 0; axis < old->rank(); ++axis) {
      if (Value tiled = in_bands(b, Slicer(b, copy, chains, old), old, *chain, axis)) return tiled;
    }
    return nullptr;
  });
}

}  // namespace wootz
