#include "compiler/placement.h"

#include <algorithm>

namespace wootz {

Sym bytes_of(DType dtype, const Shape& shape) {
  return element_count(shape) * size_in_bytes(dtype);
}
Sym bytes_of(Value value) { return bytes_of(value->dtype, value->shape); }

Placement::Placement(const Graph& graph, std::span<const std::vector<BoundNest>> nests,
                     const Values& kept, ArenaPlanner& arena, Steps& steps)
    : nests_(nests),
      arena_(arena),
      steps_(steps),
      places_(graph.nodes.size()),
      on_the_side_(graph.nodes.size()),
      dying_at_(graph.nodes.size()) {
  std::vector<int> last_use(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    last_use[node->id] = node->id;
    for (const BoundNest& bound : nests[node->id]) {
      for (const BufferBinding& buffer : bound.buffers) last_use[buffer.value->id] = node->id;
      for (const WrittenBuffer& side : std::span(bound.written).subspan(1))
        on_the_side_[bound.buffers[side.buffer].value->id] = true;
    }
    if (node->is_step()) {
      for (Value operand : node->operands) last_use[operand->id] = node->id;
    }
  }
  for (Value value : kept) last_use[value->id] = -1;
  for (const auto& node : graph.nodes) {
    if (last_use[node->id] >= 0) dying_at_[last_use[node->id]].push_back(node.get());
  }
}

Values Placement::results_at(Value node) const {
  if (on_the_side_[node->id]) return {};
  Values results{node};
  for (const BoundNest& bound : nests_[node->id]) {
    for (const WrittenBuffer& side : std::span(bound.written).subspan(1))
      results.push_back(bound.buffers[side.buffer].value);
  }
  return results;
}

const Address& Placement::of(Value value) {
  Place& place = places_[value->id];
  if (place.address) return *place.address;
  place.owns_slot = true;
  return place.address.emplace(allocate(bytes_of(value)));
}

std::vector<Address> Placement::of(std::span<const Value> values) {
  std::vector<Address> addresses;
  for (Value value : values) addresses.push_back(of(value));
  return addresses;
}

void Placement::put_input(Value value, const Address& address, int input) {
  places_[value->id] = {.address = address, .input = input};
}

void Placement::put_in_own_slot(Value value, const Address& address) {
  places_[value->id] = {.address = address, .owns_slot = true};
}

bool Placement::is_spare_at(Value node, Value operand) const {
  const std::vector<BoundNest>& nests = nests_[node->id];
  return std::ranges::count(dying_at(node), operand) > 0 &&
         std::all_of(nests.begin() + 1, nests.end(), [&](const BoundNest& later) {
           return std::ranges::count(later.buffers, operand, &BufferBinding::value) == 0 ||
                  std::ranges::count(later.written[0].overwritable, operand) > 0;
         });
}

Values Placement::forerunners_of(Value node) const {
  if (nests_[node->id].empty()) return {};
  Values operands = nests_[node->id].front().written[0].overwritable;
  std::erase_if(operands, [&](Value x) {
    return !is_spare_at(node, x) || (nests_[x->id].empty() && !on_the_side_[x->id]);
  });
  return operands;
}

bool Placement::reuse_memory(Value node, const MayUpdate& may_update) {
  if (nests_[node->id].empty()) return false;
  const BoundNest& first = nests_[node->id].front();
  const auto is_spare = [&](Value x) { return places_[x->id].address && is_spare_at(node, x); };
  for (const auto& [buffer, overwritable] : first.written) {
    Value result = first.buffers[buffer].value;
    if (places_[result->id].address) continue;
    // A mutated input's own memory is the best, since it saves the copy at the end.
    auto found = std::ranges::find_if(
        overwritable, [&](Value x) { return is_spare(x) && may_update(result, input_holding(x)); });
    if (found == overwritable.end()) {
      found = std::ranges::find_if(
          overwritable, [&](Value x) { return is_spare(x) && places_[x->id].owns_slot; });
    }
    if (found == overwritable.end()) continue;
    places_[result->id] = places_[(*found)->id];
    places_[(*found)->id].owns_slot = false;
  }
  return first.nest.exprs.size() == 1 && first.written.size() == 1 &&
         std::ranges::any_of(first.written[0].overwritable, [&](Value x) {
           return is_spare(x) && places_[x->id].address == places_[node->id].address;
         });
}

std::optional<Address> Placement::release(Value value) {
  const Place& place = places_[value->id];
  if (!place.address || !place.owns_slot) return place.address;
  arena_.release(*place.address);
  return std::nullopt;
}

Address Placement::allocate(const Sym& bytes) {
  bool is_known = segment_.has_value();
  bytes.for_each_leaf(
      [&](const AtomPtr& leaf) { is_known &= std::ranges::count(new_symbols_, leaf->id) == 0; });
  if (!is_known) open_segment();
  return arena_.allocate(*segment_, bytes);
}

void Placement::open_segment() {
  if (!segment_ || !new_symbols_.empty()) segment_ = arena_.open_segment(steps_);
  new_symbols_.clear();
}

}  // namespace wootz
