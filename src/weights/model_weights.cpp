#include "weights/model_weights.h"

#include <algorithm>

#include "base/format.h"
#include "graph/analysis.h"
#include "graph/rewrite.h"
#include "weights/weight_block.h"

namespace wootz {
namespace {

/// A second copy of a weight must be this many times faster to be worth its memory.
constexpr double kWorthAnotherCopy = 2;

/// The nodes without operands that `x` is computed from, each once.
Values leaves_of(Value x) {
  Values leaves;
  std::set<Value> seen{x};
  for (Values pending{x}; !pending.empty();) {
    Value next = pending.back();
    pending.pop_back();
    if (next->operands.empty()) leaves.push_back(next);
    for (Value operand : next->operands) {
      if (seen.insert(operand).second) pending.push_back(operand);
    }
  }
  return leaves;
}

/// In the store, it names a weight that was made from the source while that had the form.
Digest recipe_of_form(const Digest& source, int form) {
  return digest_of(format("{} in form {}", source, form));
}

std::vector<Digest> recipes_of(const Graph& prepare, std::span<const Digest> sources) {
  std::vector<Digest> recipes;
  for (const auto& node : prepare.nodes) {
    const auto* input = node->as<prim::Input>();
    recipes.push_back(digest_of(
        format("{}{} {}({})", node->dtype, node->shape,
               input != nullptr ? to_string(sources[input->index]) : to_string(node->primitive),
               join(node->operands, ",", [&](Value x) { return to_string(recipes[x->id]); }))));
  }
  return recipes;
}

TensorType type_of(Value constant) {
  TensorType type{constant->dtype, {}};
  for (const Sym& size : constant->shape) type.shape.push_back(size.offset());
  return type;
}

/// Only some of the graph's outputs, and what they need. It keeps all the inputs.
Graph part_of(const Graph& graph, std::span<const size_t> outputs) {
  Graph part = rewrite(graph, [](GraphBuilder& b, Value old, const Values& operands) {
    return b.add(old->primitive, operands, old->dtype, old->shape);
  });
  const std::vector<NamedValue> all = std::exchange(part.outputs, {});
  for (const size_t i : outputs) part.outputs.push_back(all[i]);
  remove_dead_nodes(part);
  return part;
}

}  // namespace

const WeightForm& cheapest(std::span<const WeightForm> forms) {
  return *std::ranges::min_element(
      forms, {}, [](const WeightForm& form) { return form.cost_to_beat.value_or(form.cost); });
}

ModelWeights::ModelWeights(std::shared_ptr<WeightStore> store, int threads)
    : store_(std::move(store)), threads_(threads) {}

Digest ModelWeights::identify(const Buffer& source) {
  const std::pair<const std::byte*, int64_t> place(source.data(), source.size_in_bytes());
  if (const auto known = sources_.find(place); known != sources_.end()) return known->second.second;
  const Digest digest =
      store_ != nullptr ? digest_of_contents(source, threads_) : Digest{sources_.size()};
  sources_.emplace(place, std::pair(source, digest));
  return digest;
}

void ModelWeights::note_uses(const Graph& graph) {
  const auto note = [&](std::set<Digest>& uses, Value x) {
    if (const prim::Weight* weight = weight_behind(x)) uses.insert(identify(weight->data));
  };
  for (const auto& node : graph.nodes) {
    if (looks_up_rows(node.get())) note(tables_, node->operands[0]);
    if (node->is<prim::MatMul>()) note(factors_, node->operands[1]);
  }
}

bool ModelWeights::is_tied(Value x) {
  const prim::Weight* weight = weight_behind(x);
  if (weight == nullptr) return false;
  const Digest source = identify(weight->data);
  return tables_.contains(source) && factors_.contains(source);
}

std::optional<Digest> ModelWeights::largest_source_of(Value constant) {
  const Buffer* largest = nullptr;
  for (Value leaf : leaves_of(constant)) {
    const auto* weight = leaf->as<prim::Weight>();
    if (weight == nullptr) continue;
    if (largest == nullptr || weight->data.size_in_bytes() > largest->size_in_bytes()) {
      largest = &weight->data;
    }
  }
  return largest != nullptr ? std::optional(identify(*largest)) : std::nullopt;
}

bool ModelWeights::holds(Value constant, int form) {
  const std::optional<Digest> source = store_ ? largest_source_of(constant) : std::nullopt;
  return source && store_->find(recipe_of_form(*source, form)) != nullptr;
}

WeightForm ModelWeights::choose(Value constant, std::span<const WeightForm> forms) {
  const WeightForm& best = cheapest(forms);
  const std::optional<Digest> source = store_ ? largest_source_of(constant) : std::nullopt;
  if (!source) return best;
  std::vector<WeightForm> held;
  std::ranges::copy_if(forms, std::back_inserter(held), [&](const WeightForm& form) {
    return form.cost <= kWorthAnotherCopy * best.cost &&
           store_->find(recipe_of_form(*source, form.id)) != nullptr;
  });
  const WeightForm choice = held.empty() ? best : cheapest(held);
  chosen_.emplace(*source, choice.id);
  return choice;
}

std::vector<Buffer> ModelWeights::obtain(const Graph& prepare, std::span<const Buffer> sources,
                                         const Run& run) {
  std::vector<Digest> identities;
  for (const Buffer& source : sources) identities.push_back(identify(source));
  const std::vector<Digest> recipes = recipes_of(prepare, identities);

  std::map<Digest, std::shared_ptr<Storage>> storages;
  std::vector<size_t> missing;
  std::vector<TensorType> types;
  for (size_t i = 0; i < prepare.outputs.size(); ++i) {
    Value output = prepare.outputs[i].value;
    const auto [entry, is_first] = storages.try_emplace(recipes[output->id]);
    if (is_first && store_ != nullptr) entry->second = store_->find(entry->first);
    if (!is_first || entry->second != nullptr) continue;
    missing.push_back(i);
    types.push_back(type_of(output));
  }
  std::vector<Buffer> made = allocate_together(types);
  if (!made.empty()) run(part_of(prepare, missing), made);
  for (size_t i = 0; i < made.size(); ++i) {
    storages[recipes[prepare.outputs[missing[i]].value->id]] = made[i].storage();
  }

  std::vector<Buffer> weights;
  for (const auto& [name, output] : prepare.outputs) {
    const auto [dtype, shape] = type_of(output);
    const Buffer& weight = weights.emplace_back(storages.at(recipes[output->id]), 0, dtype, shape,
                                                row_major_strides(shape));
    if (chosen_.empty()) continue;
    for (Value leaf : leaves_of(output)) {
      const auto* input = leaf->as<prim::Input>();
      if (input == nullptr) continue;
      for (auto [form, end] = chosen_.equal_range(identities[input->index]); form != end; ++form) {
        storages.emplace(recipe_of_form(form->first, form->second), weight.storage());
      }
    }
  }
  chosen_.clear();
  if (store_ != nullptr) store_->add(storages);
  return weights;
}

}  // namespace wootz
