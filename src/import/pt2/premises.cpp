#include "import/pt2/premises.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace wootz::pt2 {
namespace {

int strictness(const LayoutRule& rule) {
  return (rule.allows_gaps ? 0 : 1) + (rule.starts_storage ? 1 : 0);
}

}  // namespace

Premise Premises::add(std::vector<Premise> basis, Condition condition) {
  entries_.push_back({std::move(basis), std::move(condition)});
  return static_cast<Premise>(entries_.size() - 1);
}

LayoutPremises Premises::of_input(int slot, Sizes shape, Sizes strides) {
  const auto laid_out = [&](bool allows_gaps, bool starts_storage) {
    return add({}, LayoutRule{slot, shape, strides, allows_gaps, starts_storage, {}});
  };
  const auto long_axes = std::ranges::count_if(shape, [](int64_t size) { return size > 1; });
  return {.order = long_axes > 1 ? laid_out(true, false) : Premise::None,
          .strides = long_axes > 0 ? laid_out(false, false) : Premise::None,
          .place = laid_out(false, true)};
}

Premise Premises::of_sizes(Premise basis, GraphBuilder& graph, std::function<Sym()> holds,
                           std::string otherwise) {
  return add({basis}, OfSizes{&graph, std::move(holds), std::move(otherwise)});
}

Premise Premises::all_of(std::vector<Premise> premises) {
  std::erase(premises, Premise::None);
  std::ranges::sort(premises);
  premises.erase(std::ranges::unique(premises).begin(), premises.end());
  if (premises.size() > 1) return add(std::move(premises), {});
  return premises.empty() ? Premise::None : premises[0];
}

void Premises::rely_on(Premise premise, const std::string& reason) {
  for (std::vector<Premise> pending{premise}; !pending.empty();) {
    const Premise next = pending.back();
    pending.pop_back();
    if (next == Premise::None) continue;
    Entry& entry = entries_[static_cast<size_t>(next)];
    if (std::exchange(entry.is_relied_on, true)) continue;
    pending.insert(pending.end(), entry.basis.begin(), entry.basis.end());
    if (const auto* sizes = std::get_if<OfSizes>(&entry.condition)) {
      sizes->graph->check(sizes->holds(), format("{}, and {}", sizes->otherwise, reason));
    } else if (auto* rule = std::get_if<LayoutRule>(&entry.condition)) {
      rule->reason = reason;
      LayoutRule& kept = strictest_.try_emplace(rule->slot, *rule).first->second;
      if (strictness(*rule) > strictness(kept)) kept = *rule;
    }
  }
}

std::vector<LayoutRule> Premises::layout_rules() const {
  std::vector<LayoutRule> rules;
  for (const auto& [slot, rule] : strictest_) rules.push_back(rule);
  return rules;
}

}  // namespace wootz::pt2
