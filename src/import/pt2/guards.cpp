#include "import/pt2/guards.h"

#include <algorithm>
#include <array>

#include "aten/operator.h"
#include "aten/registry.h"
#include "import/pt2/scanner.h"

namespace wootz::pt2 {
namespace {

using ops::Tensor;

struct Infix {
  std::string_view token;
  std::string_view function;
  int precedence;
};

constexpr int kNotPrecedence = 3;
constexpr int kComparisonPrecedence = 4;
constexpr int kSignPrecedence = 10;

/// A token comes before those that it begins with.
constexpr std::array<Infix, 19> kInfixes{{
    {"or", "or_", 1},      {"and", "and_", 2},  {"<<", "lshift", 7}, {">>", "rshift", 7},
    {"==", "eq", 4},       {"!=", "ne", 4},     {"<=", "le", 4},     {">=", "ge", 4},
    {"<", "lt", 4},        {">", "gt", 4},      {"|", "or_", 5},     {"&", "and_", 6},
    {"+", "add", 8},       {"-", "sub", 8},     {"**", "pow", 11},   {"*", "mul", 9},
    {"//", "floordiv", 9}, {"/", "truediv", 9}, {"%", "mod", 9},
}};

void collect_leaves(const Tree& tree, std::vector<const Tree*>& leaves) {
  if (tree.kind <= Tree::Kind::Constant) leaves.push_back(&tree);
  for (const Tree& child : tree.children) collect_leaves(child, leaves);
}

class GuardParser {
 public:
  GuardParser(GraphBuilder& graph, std::string_view source, const Signature& signature,
              const ops::Tensors& inputs)
      : graph_(graph),
        scanner_(source),
        signature_(signature),
        inputs_(inputs),
        refusal_(format("the model was exported for inputs where {}", source)) {}

  void add_checks() {
    const std::optional<Sym> condition = expression(0).symbolic();
    scanner_.expect_end();
    if (!condition) scanner_.reject();
    graph_.check(*condition, refusal_);
  }

 private:
  Tensor call(std::string_view function, const ops::Tensors& operands) {
    const ops::Operator* op = ops::find_operator(function);
    if (op == nullptr || !op->has(ops::Trait::OnNumbers)) scanner_.reject();
    const auto& parameters = op->schema.parameters;
    const auto required = std::ranges::count(parameters, false, &Schema::Parameter::is_optional);
    if (required != std::ssize(operands)) scanner_.reject();
    ops::Arguments arguments(parameters.size());
    for (size_t i = 0; i < operands.size(); ++i) arguments[i] = {operands[i].in(graph_)};
    const ops::Tensors results = op->lower(graph_, arguments);
    if (results.size() != 1) scanner_.reject();
    return results[0];
  }

  Tensor expression(int depth) {
    const Tensor value = binary(0, depth);
    if (!scanner_.accept("if")) return value;
    const Tensor condition = binary(0, depth);
    scanner_.expect("else");
    return call("torch.sym_ite", {condition, value, expression(scanner_.deeper(depth))});
  }

  /// Takes the next operator if it binds at least as tightly as `precedence`.
  const Infix* accept_infix(int precedence) {
    for (const Infix& infix : kInfixes) {
      Scanner ahead = scanner_;
      if (!ahead.accept(infix.token)) continue;
      if (infix.precedence < precedence) break;
      scanner_ = ahead;
      return &infix;
    }
    return nullptr;
  }

  Tensor binary(int precedence, int depth) {
    Tensor left = unary(scanner_.deeper(depth));
    ops::MaybeTensor compared;  // the `b` of `a < b`, which `a < b < c` compares again
    while (const Infix* infix = accept_infix(precedence)) {
      const bool is_comparison = infix->precedence == kComparisonPrecedence;
      const Tensor right = binary(infix->token == "**" ? kSignPrecedence : infix->precedence + 1,
                                  scanner_.deeper(depth));
      const std::string function = format("_operator.{}", infix->function);
      if (const auto divisor = right.symbolic();
          divisor && (infix->token == "//" || infix->token == "%"))
        graph_.check(logical_not(equal(*divisor, 0)), refusal_);
      left = is_comparison && compared
                 ? call("_operator.and_", {left, call(function, {*compared, right})})
                 : call(function, {left, right});
      compared = is_comparison ? ops::MaybeTensor(right) : std::nullopt;
    }
    return left;
  }

  Tensor unary(int depth) {
    if (scanner_.accept("not")) return call("torch.sym_not", {binary(kNotPrecedence, depth)});
    if (scanner_.accept("-")) return call("_operator.neg", {binary(kSignPrecedence, depth)});
    if (scanner_.accept("True")) return true;
    if (scanner_.accept("False")) return false;
    if (scanner_.accept("L")) return input();
    if (scanner_.at_number()) {
      const Scalar number = scanner_.number();
      return number.is_double() ? Tensor(number.as_double()) : Tensor(number.as_int());
    }
    if (!scanner_.accept("(")) return function_call(depth);
    const Tensor value = expression(depth);
    scanner_.expect(")");
    return value;
  }

  Tensor function_call(int depth) {
    std::string name(scanner_.word());
    while (scanner_.accept(".")) name += format(".{}", scanner_.word());
    scanner_.expect("(");
    Tensor value = expression(depth);
    if (name == "max" || name == "min" || name == "torch.sym_max" || name == "torch.sym_min") {
      while (scanner_.accept(","))
        value = call(name.ends_with("max") ? "torch.sym_max" : "torch.sym_min",
                     {value, expression(depth)});
    } else if (name == "abs") {
      value = call("_operator.abs", {value});
    } else if (name == "round") {
      value = call("builtins.round", {value});
    } else if (name == "float" || name == "int") {
      value = call("torch.sym_" + name, {value});
    } else if (name.starts_with("math.") && ops::find_operator(name) == nullptr) {
      value = call("torch._sym_" + name.substr(name.find('.') + 1), {value});
    } else {
      value = call(name, {value});
    }
    scanner_.expect(")");
    return value;
  }

  /// `[key]` or `.key`.
  Literal step() {
    if (scanner_.accept(".")) return std::string(scanner_.word());
    scanner_.expect("[");
    Literal key = scanner_.at_string() ? Literal(std::string(scanner_.string()))
                                       : Literal(scanner_.number().as_int());
    scanner_.expect("]");
    return key;
  }

  template <class Items>
  const auto& item(const Items& items, const Literal& key) const {
    const auto* index = std::get_if<int64_t>(&key);
    if (index == nullptr || *index < 0 || *index >= std::ssize(items)) scanner_.reject();
    return items[*index];
  }

  const Tree* find_parameter(const Literal& name) const {
    const auto found = std::ranges::find_if(
        signature_.parameters, [&](const Parameter& x) { return Literal(x.name) == name; });
    return found == signature_.parameters.end() ? nullptr : &found->tree;
  }

  /// The parameters that `*args` and `**kwargs` gather are named "args_0" and by their keys.
  const Tree& argument() {
    const Literal name = step();
    if (const Tree* tree = find_parameter(name)) return *tree;
    Literal key = step();
    if (name == Literal("flat_args")) {
      std::vector<const Tree*> leaves;
      for (const Parameter& parameter : signature_.parameters)
        collect_leaves(parameter.tree, leaves);
      return *item(leaves, key);
    }
    if (std::holds_alternative<int64_t>(key) && std::holds_alternative<std::string>(name)) {
      key = format("{}_{}", std::get<std::string>(name), std::get<int64_t>(key));
    }
    const Tree* tree = find_parameter(key);
    if (tree == nullptr) scanner_.reject();
    return *tree;
  }

  Tensor input() {
    const Tree* tree = &argument();
    while (tree->kind > Tree::Kind::Constant) {
      const Literal key = step();
      const auto named = std::ranges::find(tree->keys, key);
      tree = &item(tree->children,
                   named == tree->keys.end() ? key : Literal(named - tree->keys.begin()));
    }
    if (tree->kind == Tree::Kind::Constant) {
      return std::visit(
          [&]<class T>(const T& value) -> Tensor {
            if constexpr (std::is_arithmetic_v<T>) return value;
            scanner_.reject();
          },
          tree->value);
    }
    const Tensor value = inputs_.at(tree->slot);
    if (tree->kind == Tree::Kind::Number) return value;
    for (const std::string_view token : {".", "size", "(", ")"}) scanner_.expect(token);
    return value.number(item(value.shape(), step()));
  }

  GraphBuilder& graph_;
  Scanner scanner_;
  const Signature& signature_;
  const ops::Tensors& inputs_;
  std::string refusal_;
};

}  // namespace

void check_guard(GraphBuilder& graph, std::string_view guard, const Signature& signature,
                 const ops::Tensors& inputs) {
  // A compiled model takes any layout.
  for (const std::string_view layout : {".stride()", ".storage_offset()"}) {
    if (guard.find(layout) != std::string_view::npos) return;
  }
  GuardParser(graph, guard, signature, inputs).add_checks();
}

}  // namespace wootz::pt2
