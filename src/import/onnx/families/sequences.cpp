// Sequences and optional values, whose lengths and presence are known when the model is compiled.
#include "import/onnx/families/families.h"
#include "import/onnx/scope.h"

namespace wootz::onnx {
namespace {

/// A position that may count from the end. `extra` is 1 where the end itself is one.
ptrdiff_t position_in(const Call& c, size_t input, const Tensors& items, int extra) {
  const int64_t count = std::ssize(items);
  const int64_t given = c.has(input) ? c.constants(input).at(0) : count + extra - 1;
  require(given >= -count && given < count + extra && count + extra > 0,
          "position {} is out of range for {} items", given, count);
  return given < 0 ? given + count : given;
}

Operand split_to_sequence(const Call& c) {
  const Tensor x = c[0];
  const int axis = x.axis(c.integer("axis", 0));
  Tensors parts;
  if (c.has(1) && c[1].rank() == 1) {
    Sym start = 0;
    for (const Sym& size : c.sizes(1, {.min = 0})) {
      check(c.graph(), less_equal(0, size) * less_equal(start + size, x.size(axis)),
            "the parts do not fit axis {}", axis);
      parts.push_back(x.slice(axis, start, size));
      start = start + size;
    }
    return Operand::sequence(parts);
  }
  const int64_t length = c.has(1) ? c.constants(1).at(0) : 1;
  require(length > 0, "the parts' length must be positive");
  for (int64_t i = 0; i < unrolled_count(ceil_div(x.size(axis), length)); ++i) {
    const Tensor part = x.slice(axis, i * length, min(length, x.size(axis) - i * length));
    parts.push_back(c.has(1) || c.flag("keepdims", true) ? part : part.squeeze({axis}));
  }
  return Operand::sequence(parts);
}

Operands map(const Call& c) {
  std::vector<Tensors> results(c.output_count());
  for (size_t i = 0; i < c.sequence(0).size(); ++i) {
    Operands inputs;
    for (size_t k = 0; k < c.count(); ++k)
      inputs.emplace_back(c.operand(k).items ? c.sequence(k).at(i) : c[k]);
    const Operands own = c.scope().run_inline(c.body("body"), inputs);
    for (size_t k = 0; k < results.size(); ++k) results[k].push_back(own.at(k).tensor.value_or(0));
  }
  Operands sequences;
  for (Tensors& items : results) sequences.push_back(Operand::sequence(std::move(items)));
  return sequences;
}

}  // namespace

void declare_sequences(Table& table) {
  table.add("SequenceEmpty", "dtype", [](const Call&) { return Operand::sequence({}); });
  table.add("SequenceConstruct", "", [](const Call& c) { return Operand::sequence(c.from(0)); });
  table.add("SequenceLength", "",
            [](const Call& c) { return iota(c.graph(), {}, std::ssize(c.sequence(0))); });
  table.add("SequenceAt", "",
            [](const Call& c) { return c.sequence(0).at(position_in(c, 1, c.sequence(0), 0)); });
  table.add("SequenceInsert", "", [](const Call& c) {
    Tensors items = c.sequence(0);
    items.insert(items.begin() + position_in(c, 2, items, 1), c[1]);
    return Operand::sequence(items);
  });
  table.add("SequenceErase", "", [](const Call& c) {
    Tensors items = c.sequence(0);
    items.erase(items.begin() + position_in(c, 1, items, 0));
    return Operand::sequence(items);
  });
  table.add("ConcatFromSequence", "axis new_axis", [](const Call& c) {
    return (c.flag("new_axis") ? stack : concat)(c.sequence(0), c.integer("axis"));
  });
  table.add("SplitToSequence", "axis keepdims", split_to_sequence);
  table.add("SequenceMap", "body", map);
  table.add("Optional", "type", [](const Call& c) { return c.operand(0); });
  table.add("OptionalHasElement", "",
            [](const Call& c) { return full(c.graph(), DType::Bool, {}, c.has(0)); });
  table.add("OptionalGetElement", "", [](const Call& c) {
    require(c.has(0), "it has no element");
    return c.operand(0);
  });
}

}  // namespace wootz::onnx
