#include "graph/substitute.h"

#include "graph/analysis.h"

namespace wootz {

Graph substitute(const Graph& graph, const std::vector<Substitution>& substitutions) {
  return rewrite_widely(graph, [&](GraphBuilder& b, Value old, const Copies& copy) -> Value {
    for (const auto& [from, to] : substitutions) {
      if (from(old)) return to(b, copy);
    }
    return nullptr;
  });
}

match::Matcher GraphFacts::used_once(match::Matcher pattern) const {
  return [this, pattern = std::move(pattern)](Value x) { return users_[x->id] == 1 && pattern(x); };
}

match::Matcher GraphFacts::constant(Value& captured) const {
  return match::capture(captured, [this](Value x) {
    const auto* view = x->as<prim::View>();
    if (view == nullptr) return constant_[x->id] || x->is<prim::Full>();
    return constant_[source_of(x)->id] && !has_symbols(view->position);
  });
}

match::Matcher GraphFacts::column_constant(Value& captured) const {
  return match::where(constant(captured), [](Value x) {
    return x->rank() > 0 && x->shape.back().is_constant() && varies_only_along(x, x->rank() - 1);
  });
}

}  // namespace wootz
