#include "passes/share_subexpressions.h"

#include <unordered_map>

#include "base/hash.h"
#include "graph/rewrite.h"

namespace wootz {
namespace {

uint64_t hash_of(Value node, const Values& operands) {
  uint64_t hash = hash_mix(node->primitive.index(), static_cast<uint64_t>(node->dtype));
  for (Value operand : operands) hash = hash_mix(hash, operand->id);
  for (const Sym& size : node->shape) hash = hash_mix(hash, size.hash());
  // These are the attributes that alone tell many nodes apart.
  if (const auto* weight = node->as<prim::Weight>()) {
    hash = hash_mix(hash, std::hash<const void*>()(weight->data.data()));
  } else if (const auto* full = node->as<prim::Full>()) {
    hash = hash_mix(hash, full->value.bits());
  } else if (const auto* iota = node->as<prim::Iota>()) {
    hash = hash_mix(hash, iota->expression.hash());
  } else if (const auto* check = node->as<prim::Check>()) {
    hash = hash_mix(hash, check->condition.hash());
  } else if (const auto* view = node->as<prim::View>()) {
    for (const Sym& at : view->position) hash = hash_mix(hash, at.hash());
  }
  return hash;
}

}  // namespace

Graph share_subexpressions(const Graph& graph) {
  struct Seen {
    Value old;
    Values operands;
    Value copy;
  };
  std::unordered_multimap<uint64_t, Seen> seen;
  return rewrite(graph, [&](GraphBuilder& b, Value old, const Values& operands) {
    if (old->is<prim::HostCall>()) return copy_node(b, old, operands);
    const uint64_t hash = hash_of(old, operands);
    for (auto [entry, end] = seen.equal_range(hash); entry != end; ++entry) {
      const Seen& other = entry->second;
      if (other.operands == operands && other.old->dtype == old->dtype &&
          other.old->shape == old->shape && other.old->primitive == old->primitive) {
        return other.copy;
      }
    }
    return seen.emplace(hash, Seen{old, operands, copy_node(b, old, operands)})->second.copy;
  });
}

}  // namespace wootz
