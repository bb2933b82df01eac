#include "import/pt2/symbols.h"

#include <algorithm>
#include <cctype>
#include <functional>

#include "import/pt2/scanner.h"
#include "tensor/elementwise.h"

namespace wootz::pt2 {
namespace {

/// Stands in for an example size where the file has none.
constexpr int64_t kTypicalSize = 16;

using Resolve = std::function<Sym(const std::string&)>;

Sym power(const Sym& base, int64_t exponent) {
  Sym value = base;
  for (int64_t i = 1; i < exponent; ++i) {
    value = value * base;
    ops::require_short(value);
  }
  return value;
}

/// Reads SymPy's constructor form: `Add(Mul(Integer(2), Symbol('s7', integer=True)), Integer(1))`.
Sym parse_sympy(Scanner& scanner, const Resolve& resolve, int depth) {
  const std::string_view head = scanner.word();
  scanner.expect("(");
  Sym value;
  if (head == "Integer") {
    value = scanner.number().as_int();
  } else if (head == "Symbol") {
    value = resolve(std::string(scanner.string()));
    while (scanner.accept(",")) {
      scanner.word();
      scanner.expect("=");
      scanner.word();
    }
  } else {
    value = parse_sympy(scanner, resolve, scanner.deeper(depth));
    scanner.expect(",");
    do {
      const Sym next = parse_sympy(scanner, resolve, scanner.deeper(depth));
      if (head == "Add") {
        value = value + next;
      } else if (head == "Mul") {
        value = value * next;
      } else if (head == "Pow" && next.is_constant() && next.offset() > 0 &&
                 next.offset() <= kMaxRank) {
        value = power(value, next.offset());
      } else if (head == "FloorDiv" || head == "CleanDiv") {
        value = floor_div(value, next);
      } else if (head == "Mod" || head == "PythonMod") {
        value = mod(value, next);
      } else if (head == "Min" || head == "Max") {
        value = head == "Min" ? min(value, next) : max(value, next);
      } else {
        scanner.reject();
      }
      ops::require_short(value);
    } while (scanner.accept(","));
  }
  scanner.expect(")");
  return value;
}

Sym parse_size(const Size& size, const Resolve& resolve) {
  if (size.expression.empty()) return size.hint.value_or(0);
  Scanner scanner(size.expression);
  Sym value = parse_sympy(scanner, resolve, 0);
  scanner.expect_end();
  return value;
}

/// The name of the symbol, if the size is one symbol and nothing else.
std::optional<std::string> bare_symbol(const Size& size) {
  Scanner scanner(size.expression);
  if (!scanner.accept("Symbol") || !scanner.accept("(")) return std::nullopt;
  return std::string(scanner.string());
}

/// The clamp changes no value that passes the checks, but carries the range to the simplifier.
Sym check_and_clamp(GraphBuilder& graph, Sym value, Range range, const std::string& what) {
  const Sym given = value;
  if (range.min != INT64_MIN) {
    graph.check(less_equal(range.min, given), format("{} must be at least {}", what, range.min));
    value = max(value, range.min);
  }
  if (range.max != INT64_MAX) {
    graph.check(less_equal(given, range.max), format("{} must be at most {}", what, range.max));
    value = min(value, range.max);
  }
  return value;
}

}  // namespace

Range Symbols::input_range(const std::string& name) const {
  const auto found = ranges_.find(name);
  Range range = found == ranges_.end() ? Range() : found->second;
  // PyTorch traces as if every size were at least 2, records that, and then runs 0 and 1 too.
  if (range.min == 2 || range.min < 0) range.min = 0;
  ops::require(range.min <= range.max, "the size {} can only be negative", name);
  return range;
}

std::string Symbols::users_name(const std::string& name) const {
  const auto found = names_.find(name);
  if (found == names_.end()) return {};
  const std::string& given = found->second;
  const auto is_in_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  const bool is_numbered = given.size() > 1 && given.find_first_of("si") == 0 &&
                           given.find_first_not_of("0123456789", 1) == std::string::npos;
  const bool is_word =
      std::ranges::all_of(given, is_in_word) && given.find_first_of("0123456789") != 0;
  const auto sharing =
      std::ranges::count_if(names_, [&](const auto& entry) { return entry.second == given; });
  return is_word && !is_numbered && sharing == 1 ? given : "";
}

void Symbols::define_from_input(GraphBuilder& graph, const Size& size) {
  Sym unknown = Sym::symbol(graph.graph().symbol_count, {}, 0);
  std::vector<std::string> names;
  const Sym form = parse_size(size, [&](const std::string& name) {
    if (const auto found = defined_.find(name); found != defined_.end()) return found->second;
    names.push_back(name);
    return unknown;
  });
  if (names.size() != 1 || form.terms().size() != 1) return;
  const int64_t coefficient = form.terms()[0].coefficient;
  if (form != unknown * coefficient + form.offset()) return;
  const Range range = input_range(names[0]);
  const int64_t hint =
      size.hint ? floor_div(Sym(*size.hint) - form.offset(), coefficient).offset() : kTypicalSize;
  defined_[names[0]] = Sym::symbol(graph.graph().symbol_count++, range,
                                   std::clamp(hint, range.min, range.max), users_name(names[0]));
}

Sym Symbols::read_input(ops::Tensor input, const Size& size) {
  GraphBuilder& graph = input.graph();
  const std::string what = format(
      "the argument '{}'", graph.graph().inputs[input.value()->as<prim::Input>()->index].name);
  const Sym given = ops::read_size(input, {}, size.hint.value_or(kTypicalSize));
  if (const auto name = bare_symbol(size); name && !defined_.contains(*name)) {
    return defined_[*name] = check_and_clamp(graph, given, input_range(*name), what);
  }
  Sym expected = evaluate(size);
  graph.check(equal(given, expected), format("{} must be {}", what, expected));
  return expected;
}

Sym Symbols::narrow(GraphBuilder& graph, const Sym& value, const Size& size,
                    const std::string& what) const {
  const Range known = value.bounds();
  if (value.as_atom() == nullptr || known.min != INT64_MIN || known.max != INT64_MAX || size.hint)
    return value;
  const auto found = ranges_.find(bare_symbol(size).value_or(""));
  return found == ranges_.end() ? value : check_and_clamp(graph, value, found->second, what);
}

Sym Symbols::evaluate(const Size& size) const {
  return parse_size(size, [&](const std::string& name) {
    const auto found = defined_.find(name);
    ops::support_only(found != defined_.end(), "no input's shape determines the size {}", name);
    return found->second;
  });
}

int64_t Symbols::example(const Size& size) const {
  constexpr int64_t kAnySize = 101;
  if (size.hint) return *size.hint;
  const auto resolve = [&](const std::string& name) {
    const auto found = defined_.find(name);
    return Sym(found != defined_.end() ? found->second.hint() : kAnySize);
  };
  try {
    return parse_size(size, resolve).hint();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::NotImplemented) throw;
    return kAnySize;
  }
}

}  // namespace wootz::pt2
