#include "execute/input_checker.h"

#include <algorithm>
#include <map>

namespace wootz {
namespace {

void check_form(const TensorSpec& spec, const TensorView& input) {
  if (input.dtype != spec.dtype) {
    fail(ErrorKind::Type,
         "input '{}' has dtype {}, but the model expects {}; convert it before the call", spec.name,
         input.dtype, spec.dtype);
  }
  if (input.shape.size() != spec.shape.size()) {
    fail(ErrorKind::Value,
         "input '{}' has rank {} (shape {}), but the model expects rank {} (shape {})", spec.name,
         input.shape.size(), shape_to_string(input.shape), spec.shape.size(), spec.shape);
  }
  if (std::ranges::any_of(input.shape, [](int64_t size) { return size < 0; })) {
    fail(ErrorKind::Value, "input '{}' has shape {}, with a negative size", spec.name,
         shape_to_string(input.shape));
  }
}

std::string describe_range(Range range) {
  if (range.max == INT64_MAX) return format("at least {}", range.min);
  if (range.min <= 0) return format("at most {}", range.max);
  return format("between {} and {}", range.min, range.max);
}

}  // namespace

InputChecker::InputChecker(std::span<const TensorSpec> specs, int symbol_count) : specs_(specs) {
  for (int input = 0; input < std::ssize(specs); ++input) {
    for (int axis = 0; axis < std::ssize(specs[input].shape); ++axis) {
      checked_axes_.push_back({input, axis});
    }
  }
  std::vector<bool> known(symbol_count);
  while (std::erase_if(checked_axes_, [&](Axis where) { return add_equation(where, known); }) > 0) {
  }
  for (const Axis where : checked_axes_) {
    size_at(where).for_each_leaf([&](const AtomPtr& leaf) {
      if (known[leaf->id]) return;
      fail(ErrorKind::NotImplemented, "cannot work out {} from size {} of input '{}'",
           Sym::of(leaf), size_at(where), specs_[where.input].name);
    });
  }
}

bool InputChecker::add_equation(Axis where, std::vector<bool>& known) {
  const Sym& size = size_at(where);
  for (const Term& term : size.terms()) {
    const Atom& atom = *term.factors.front();
    if (term.factors.size() != 1 || atom.kind != Atom::Kind::Symbol || known[atom.id]) continue;
    const Sym rest = size - Sym::polynomial(0, {term});
    bool solvable = true;
    rest.for_each_leaf([&](const AtomPtr& leaf) { solvable = solvable && known[leaf->id]; });
    if (!solvable) return false;
    equations_.push_back({where, term.factors.front(), term.coefficient, rest});
    known[atom.id] = true;
    return true;
  }
  return false;
}

void InputChecker::check(std::span<const TensorView> inputs, std::span<int64_t> symbols) const {
  WOOTZ_ASSERT(inputs.size() == specs_.size());
  for (size_t i = 0; i < inputs.size(); ++i) check_form(specs_[i], inputs[i]);

  for (const auto& [where, symbol, coefficient, rest] : equations_) {
    const Range range = symbol->range;
    int64_t multiple = 0;
    const bool overflows = __builtin_sub_overflow(inputs[where.input].shape[where.axis],
                                                  rest.evaluate(symbols), &multiple);
    const int64_t value = coefficient == 1 ? multiple : multiple / coefficient;
    if (overflows || value * coefficient != multiple || value < range.min || value > range.max) {
      refuse_size(inputs, where,
                  coefficient == 1 && rest == 0
                      ? describe_range(range)
                      : format("{} for a whole number {} that is {}", size_at(where),
                               Sym::of(symbol), describe_range(range)));
    }
    symbols[symbol->id] = value;
  }
  for (const Axis where : checked_axes_) {
    const Sym& size = size_at(where);
    const int64_t expected = size.evaluate(symbols);
    if (inputs[where.input].shape[where.axis] == expected) continue;
    refuse_size(inputs, where,
                size.is_constant() ? format("{}", expected)
                                   : format("{} ({})", expected, describe_symbols(size, symbols)));
  }
}

void InputChecker::refuse_size(std::span<const TensorView> inputs, Axis where,
                               const std::string& rule) const {
  const TensorSpec& spec = specs_[where.input];
  const SizeSpan shape = inputs[where.input].shape;
  fail(ErrorKind::Value,
       "input '{}' has shape {}, but the model expects {}: axis {} must be {}, not {}. {}",
       spec.name, shape_to_string(shape), spec.shape, where.axis, rule, shape[where.axis],
       size_at(where).is_constant()
           ? "That size was fixed at export, where dynamic_shapes can let it vary"
           : "That was settled at export, by dynamic_shapes and the model's code");
}

std::string InputChecker::describe_symbols(const Sym& expression,
                                           std::span<const int64_t> symbols) const {
  std::map<int, std::string> descriptions;
  expression.for_each_leaf([&](const AtomPtr& leaf) {
    const auto source = std::ranges::find_if(
        equations_, [&](const Equation& x) { return x.symbol->id == leaf->id; });
    const std::string value = format("{} = {}", Sym::of(leaf), symbols[leaf->id]);
    if (source != equations_.end()) {
      descriptions[leaf->id] = format("{} from axis {} of input '{}'", value, source->where.axis,
                                      specs_[source->where.input].name);
    } else if (leaf->range.min != 0 || leaf->range.max != 1) {
      descriptions[leaf->id] = value;
    }
  });
  return join(descriptions, ", ", [](const auto& entry) { return entry.second; });
}

}  // namespace wootz
