#include "passes/sparsity/sparsify_weights.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <span>

#include "base/format.h"
#include "graph/analysis.h"
#include "graph/rewrite.h"
#include "graph/sparse.h"
#include "graph/views.h"
#include "passes/sparsity/zero_patterns.h"
#include "tensor/elementwise.h"

namespace wootz {
namespace {

/// A smaller weight has too little to gain.
constexpr int64_t kFewestElements = 64 * 64;
constexpr int64_t kLargestBlock = 32;
/// The sparse product must take at most this share of the dense one's time.
constexpr double kClearlyFaster = 0.8;

/// What bears on the cost of every product in a model.
struct Setting {
  Precision precision;
  ModelWeights& weights;
  int64_t weight_bytes = 0;
};

/// The size of an element of a dense weight.
double dense_bytes(DType stored, const Precision& precision) {
  if (precision.weights == Precision::Weights::Int4) return 0.5;
  if (precision.quantizes_weights()) return 1;
  return precision.arithmetic == Precision::Arithmetic::BFloat16 ? 2 : size_in_bytes(stored);
}

/// The cost of a dense multiply-add, on a CPU that has dot products of narrow types.
double dense_cost(DType stored, const Precision& precision) {
  if (precision.arithmetic == Precision::Arithmetic::Int8) return 0.25;
  return is_half(stored) || precision.arithmetic == Precision::Arithmetic::BFloat16 ? 0.5 : 1;
}

/// The time of a sparse product as a share of the dense one's. Each takes the longer of reading an
/// element of the weight and of multiplying it, counted in float32 multiply-adds.
class CostModel {
 public:
  CostModel(const Sym& rows, DType stored, const Setting& setting)
      : few_rows_(static_cast<double>(std::max<int64_t>(rows.hint(), 1))),
        many_rows_(
            std::max(static_cast<double>(std::min(rows.bounds().max, kManyRows)), few_rows_)),
        element_bytes_(size_in_bytes(stored)),
        byte_cost_(setting.weight_bytes < kCachedBytes ? 0.5 : 2),
        dense_bytes_(dense_bytes(stored, setting.precision)),
        dense_cost_(dense_cost(stored, setting.precision)) {}

  /// Each element that is kept takes two shifts and two blends besides its multiply-add.
  double semi_structured() const { return share(0.5, element_bytes_ + 0.25, 3.5); }

  /// Low blocks spend more on finding their operands, and the narrowest fill half of some vectors.
  double blocks(const BlockMap& map) const {
    const auto height = static_cast<double>(map.height);
    const auto width = static_cast<double>(map.width);
    return share(static_cast<double>(map.count()) / static_cast<double>(map.is_used.size()),
                 element_bytes_ + sizeof(int32_t) / (height * width),
                 1.2 * (1 + 1 / height) * (map.width == kNarrowestBlock ? 1.6 : 1 + 1 / width));
  }

 private:
  /// Rows that vary may be this many, whatever they were at export.
  static constexpr int64_t kManyRows = 1024;
  /// The weights of a smaller model stay in cache from call to call.
  static constexpr int64_t kCachedBytes = 4 << 20;

  /// The worse of the shares at few rows and at many.
  double share(double kept, double bytes, double cost) const {
    const auto at = [&](double rows) {
      return kept * std::max(bytes * byte_cost_, rows * cost) /
             std::max(dense_bytes_ * byte_cost_, rows * dense_cost_);
    };
    return std::max(at(few_rows_), at(many_rows_));
  }

  double few_rows_;
  double many_rows_;
  double element_bytes_;
  double byte_cost_;
  double dense_bytes_;
  double dense_cost_;
};

/// The pattern in blocks of each size that fits it, the largest first.
std::vector<BlockMap> at_each_size(BlockMap low) {
  std::vector<BlockMap> maps;
  for (;; low = low.coarser(1, 2)) {
    maps.push_back(low);
    while (maps.back().height < kLargestBlock && maps.back().places % 2 == 0) {
      maps.push_back(maps.back().coarser(2, 1));
    }
    if (low.width == kLargestBlock || low.lines % 2 != 0) break;
  }
  std::ranges::reverse(maps);
  return maps;
}

constexpr int kDense = 0;
constexpr int kSemiStructured = 1;
int form_of(const BlockMap& map) {
  return static_cast<int>(2 * kLargestBlock * map.width + map.height);
}

/// The first matrix of a batch, and in its half type if it was widened from one.
Value as_stored(GraphBuilder& b, Value matrices) {
  const Shape shape(matrices->shape.end() - 2, matrices->shape.end());
  Index at = coordinates(shape);
  at.insert(at.begin(), matrices->shape.size() - 2, 0);
  if (const auto* view = matrices->as<prim::View>()) at = evaluate_at(view->position, at);
  Value source = source_of(matrices);
  const bool is_widened = source->is<prim::Cast>() && is_half(source->operands[0]->dtype);
  return b.view(is_widened ? source->operands[0] : source, shape, at);
}

Value index_weight(GraphBuilder& b, const std::vector<int32_t>& indices) {
  const Buffer data(DType::Int32, {std::ssize(indices)});
  std::ranges::copy(std::as_bytes(std::span(indices)), data.data());
  return b.weight("block_pattern", data);
}

Value times_blocks(GraphBuilder& b, Value x, Value weight, const BlockMap& map) {
  std::vector<int32_t> starts{0};
  std::vector<int32_t> places;
  std::vector<int32_t> lines;
  for (int32_t line = 0; line < map.lines; ++line) {
    for (int32_t place = 0; place < map.places; ++place) {
      if (map.is_used[line * map.places + place] == 0) continue;
      places.push_back(place);
      lines.push_back(line);
    }
    starts.push_back(static_cast<int32_t>(places.size()));
  }
  // A little padding lets layers that have about as many blocks share their kernels.
  const size_t step = std::max<size_t>(std::bit_floor(places.size()) / 16, 1);
  places.resize(std::max<size_t>((places.size() + step - 1) / step * step, 1));
  lines.resize(places.size());

  const Shape shape{std::ssize(places), map.height, map.width};
  const Shape grid{map.places, map.lines, map.height, map.width};
  const Index cell = coordinates(grid);
  const Index inside = coordinates(shape);
  Value place_numbers = index_weight(b, places);
  const auto over_blocks = [&](Value numbers) {
    return spread_along(b, b.cast(numbers, DType::Int64), shape, 0);
  };
  Value blocks = b.materialize(b.gather(
      b.view(weight, grid, {cell[0] * map.height + cell[2], cell[1] * map.width + cell[3]}),
      {over_blocks(place_numbers), over_blocks(index_weight(b, lines))},
      {.position = {0, 0, inside[1], inside[2]}, .axes = {0, 1}}));

  const auto batched = [&](Value y) {
    Shape all = y->shape;
    all.insert(all.begin(), x->shape.begin(), x->shape.end() - 2);
    return b.broadcast(y, all);
  };
  return dense_times_blocks(b, x, {batched(index_weight(b, starts)), batched(place_numbers)},
                            batched(blocks));
}

void note_choice(GraphBuilder& b, Value old, const std::string& choice) {
  Origin origin = old->origin ? *old->origin : Origin{name_of(old->primitive), ""};
  origin.op += format(" [{}]", choice);
  b.set_origin(std::make_shared<const Origin>(origin));
}

/// A dense product turns a NaN or an infinity of `x` into NaN where it meets a zero. A result that
/// is finite, in a row that is not, has skipped such a zero.
Value with_skipped_nans(ops::Tensor x, const std::function<Value()>& multiply) {
  // Before the product, which fusion then takes as the anchor of the rest.
  const ops::Tensor zero_or_nan = (x - x).sum({x.rank() - 1});
  const ops::Tensor product = x.wrap(multiply());
  return where(abs(product) < ops::kInfinity, product + zero_or_nan, product).value();
}

/// `x` times `weights` as a sparse product, or null if the dense one is as good.
Value sparse_product(GraphBuilder& b, Value old, Value x, Value weights, const Setting& setting) {
  const Sym elements = element_count(std::span(weights->shape).last(2));
  if (elements.hint() < kFewestElements || elements.hint() > INT32_MAX) return nullptr;
  Value weight = as_stored(b, weights);
  const CostModel costs(element_count(std::span(x->shape).first(x->shape.size() - 1)),
                        weight->dtype, setting);
  const bool may_be_semi_structured =
      costs.semi_structured() <= kClearlyFaster || setting.weights.holds(weights, kSemiStructured);
  ZeroPattern zeros = find_zero_pattern(weights, may_be_semi_structured);
  const std::vector<BlockMap> maps =
      zeros.blocks ? at_each_size(*std::move(zeros.blocks)) : std::vector<BlockMap>();
  std::vector<WeightForm> forms;
  for (const BlockMap& map : maps) forms.push_back({form_of(map), costs.blocks(map)});
  if (zeros.is_semi_structured) forms.push_back({kSemiStructured, costs.semi_structured()});
  forms.push_back({kDense, 1, kClearlyFaster});
  const int form = setting.weights.choose(weights, forms).id;
  if (const auto map = std::ranges::find(maps, form, form_of); map != maps.end()) {
    note_choice(b, old,
                format("{} of {} blocks of {}x{}", map->count(), map->is_used.size(), map->width,
                       map->height));
    return with_skipped_nans({b, x}, [&] { return times_blocks(b, x, weight, *map); });
  }
  if (form == kDense) return nullptr;
  note_choice(b, old, "2:4");
  return with_skipped_nans({b, x}, [&] {
    return dense_times_semi_structured(b, x, compress_semi_structured(b, weight),
                                       weight->shape.back());
  });
}

}  // namespace

Graph sparsify_weights(const Graph& graph, const Precision& precision, ModelWeights& weights) {
  const std::vector<bool> constant = find_constants(graph);
  Setting setting{precision, weights};
  for (const auto& node : graph.nodes) {
    if (const auto* weight = node->as<prim::Weight>())
      setting.weight_bytes += weight->data.size_in_bytes();
  }
  return rewrite(graph, [&](GraphBuilder& b, Value old, const Values& operands) -> Value {
    if (!old->is<prim::MatMul>() || old->dtype != DType::Float32) return nullptr;
    const auto is_constant = [&](int side) { return constant[source_of(old->operands[side])->id]; };
    if (is_constant(0) == is_constant(1)) return nullptr;
    if (is_constant(1)) return sparse_product(b, old, operands[0], operands[1], setting);
    const auto turned = [&](Value x) { return b.transpose(x, x->rank() - 2, x->rank() - 1); };
    Value product = sparse_product(b, old, turned(operands[1]), turned(operands[0]), setting);
    return product != nullptr ? turned(product) : nullptr;
  });
}

}  // namespace wootz
