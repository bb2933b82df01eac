// The graph is rewritten to take and give row-major tensors that hold the same bytes, and the
// Program's specs then get the caller's shapes back.
#include "compiler/strided_interface.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "compiler/complex_interface.h"
#include "graph/layouts.h"
#include "graph/rewrite.h"
#include "tensor/complex.h"

namespace wootz {
namespace {

/// Axes, from the outermost in memory to the innermost.
using Order = std::vector<int>;

Order inverse(const Order& order) {
  Order places(order.size());
  for (int place = 0; place < std::ssize(order); ++place) places[order[place]] = place;
  return places;
}

Sym offset_in(const Shape& shape, const std::vector<Sym>& strides) {
  return linearize(coordinates(shape), strides);
}

Order order_of(const Shape& shape, const Sizes& strides) {
  if (strides.size() != shape.size()) {
    fail(ErrorKind::Value, "the strides {} do not fit the shape {}", shape_to_string(strides),
         shape);
  }
  Order order = row_major(shape.size());
  std::ranges::stable_sort(order, {}, [&](int d) { return std::pair(-strides[d], shape[d] == 1); });
  return order;
}

/// `order`, unless it moves only axes of size 1.
Order simplest(const Shape& shape, const Order& order) {
  const bool is_row_major = offset_in(shape, strides_in_order(shape, order)) ==
                            offset_in(shape, contiguous_strides(shape));
  return is_row_major ? row_major(shape.size()) : order;
}

/// Whether `strides` fill a block of memory of fixed size, with no gaps or overlaps.
bool is_dense(const Shape& shape, const Sizes& strides) {
  return is_static(shape) &&
         (element_count(shape) == 0 ||
          offset_in(shape, {strides.begin(), strides.end()}) ==
              offset_in(shape, strides_in_order(shape, order_of(shape, strides))));
}

/// Copies a graph, and lets `replace` put another value in the place of each node.
class Copier {
 public:
  template <class Replace>
  Copier(const Graph& graph, const Replace& replace) {
    for (const auto& node : graph.nodes) {
      b.set_origin(node->origin);
      Values operands;
      for (Value operand : node->operands) operands.push_back((*this)[operand]);
      copies_.push_back(replace(b, node.get(), operands));
    }
    b.graph().symbol_count = graph.symbol_count;
  }

  Value operator[](Value old) const { return copies_[old->id]; }

  GraphBuilder b;

 private:
  Values copies_;
};

class Adapter {
 public:
  explicit Adapter(const StridedInterface& interface) : interface_(interface) {}

  Graph adapt_inputs(const Graph& graph) {
    std::vector<bool> mutated(graph.inputs.size());
    for (const Mutation& mutation : graph.mutations) mutated[mutation.input] = true;
    std::vector<int> slots(graph.inputs.size());
    Copier copy(graph, [&](GraphBuilder& b, Value old, const Values& operands) {
      const auto* input = old->as<prim::Input>();
      if (input == nullptr) return copy_node(b, old, operands);
      const std::string& name = graph.inputs[input->index].name;
      if (const Buffer& weight = interface_.frozen[input->index]; weight.defined()) {
        WOOTZ_ASSERT(!mutated[input->index] &&
                     (weight.dtype() == old->dtype || is_half(weight.dtype())));
        return b.cast(b.weight(name, weight), old->dtype);
      }
      slots[input->index] = static_cast<int>(inputs_.size());
      return add_input(b, {name, old->dtype, old->shape, {}, mutated[input->index]},
                       interface_.inputs[input->index]);
    });
    for (const auto& [name, value] : graph.outputs)
      copy.b.graph().outputs.push_back({name, copy[value]});
    for (const auto& [input, value] : graph.mutations) {
      const Order order = simplest(value->shape, order_of(value->shape, interface_.inputs[input]));
      copy.b.graph().mutations.push_back({slots[input], copy.b.permute(copy[value], order)});
    }
    return copy.b.finish();
  }

  /// What an output is made from is stored once, in the output's layout, and read from there.
  Graph adapt_outputs(Graph graph) {
    const std::vector<NamedValue> outputs = std::exchange(graph.outputs, {});
    const std::vector<std::vector<Sym>> natural = choose_strides(graph);
    std::vector<Stored> sources;
    std::unordered_map<Value, Order> stored;
    for (const auto& [name, value] : outputs) {
      const Order order = add_output(name, value, natural[value->id]);
      const Stored& source = sources.emplace_back(stored_behind({value, order}, natural));
      if (!source.value->is<prim::Input, prim::Weight, prim::Full, prim::Iota>())
        stored.emplace(source.value, source.order);
    }
    Values as_computed(graph.nodes.size());
    Copier copy(graph, [&](GraphBuilder& b, Value old, const Values& operands) {
      if (const auto* input = old->as<prim::Input>())
        return b.input(graph.inputs[input->index].name, old->dtype, old->shape);
      Value value = as_computed[old->id] = copy_node(
          b, old, old->is<prim::SideResult>() ? operands_in(as_computed, *old) : operands);
      const auto found = stored.find(old);
      if (found == stored.end() || found->second == row_major(old->shape.size())) return value;
      return b.permute(b.materialize(b.permute(value, found->second)), inverse(found->second));
    });
    for (size_t i = 0; i < outputs.size(); ++i) {
      Value value = copy.b.permute(copy[sources[i].value], sources[i].order);
      copy.b.graph().outputs.push_back({outputs[i].name, value});
    }
    for (const auto& [input, value] : graph.mutations)
      copy.b.graph().mutations.push_back({input, copy[value]});
    Graph result = copy.b.finish();
    remove_dead_nodes(result);
    return result;
  }

  void describe(Program& program) {
    program.inputs = std::move(inputs_);
    program.outputs = std::move(outputs_);
  }

 private:
  struct Stored {
    Value value;
    Order order;
  };

  Value add_input(GraphBuilder& b, TensorSpec spec, const Sizes& strides) {
    const Shape shape = spec.shape;
    const Order order = simplest(shape, order_of(shape, strides));
    if (is_static(shape) && !spec.mutated && !is_dense(shape, strides)) {
      spec.strides.assign(strides.begin(), strides.end());
      const Sym offset = offset_in(shape, spec.strides);
      inputs_.push_back(spec);
      return b.view(b.input(spec.name, spec.dtype, {offset.bounds().max + 1}), shape, {offset});
    }
    spec.strides = strides_in_order(shape, order);
    inputs_.push_back(spec);
    Shape permuted;
    for (const int axis : order) permuted.push_back(shape[axis]);
    return b.permute(b.input(spec.name, spec.dtype, permuted), inverse(order));
  }

  Order add_output(const std::string& name, Value value, const std::vector<Sym>& natural) {
    const Shape& shape = value->shape;
    const std::optional<Sizes>& wanted = interface_.outputs[outputs_.size()];
    const Order order =
        wanted ? order_of(shape, *wanted) : axis_order(offset_in(shape, natural), shape);
    outputs_.push_back({name, value->dtype, shape,
                        wanted && is_dense(shape, *wanted)
                            ? std::vector<Sym>(wanted->begin(), wanted->end())
                            : strides_in_order(shape, order)});
    return simplest(shape, order);
  }

  /// Looks through a view that only renames the bytes of its operand.
  static Stored stored_behind(const Stored& output, const std::vector<std::vector<Sym>>& natural) {
    const auto* view = output.value->as<prim::View>();
    if (view == nullptr) return output;
    Value base = output.value->operands[0];
    const Shape& shape = output.value->shape;
    if (element_count(base->shape) != element_count(shape)) return output;
    const Sym wanted = offset_in(shape, strides_in_order(shape, output.order));
    for (const Order& order :
         {row_major(base->shape.size()),
          axis_order(offset_in(base->shape, natural[base->id]), base->shape)}) {
      if (linearize(view->position, strides_in_order(base->shape, order)) == wanted)
        return {base, simplest(base->shape, order)};
    }
    return output;
  }

  const StridedInterface& interface_;
  std::vector<TensorSpec> inputs_;
  std::vector<TensorSpec> outputs_;
};

/// The layouts of complex tensors, as those of the reals that the graph has for them.
StridedInterface of_parts(const Graph& graph, StridedInterface interface) {
  const auto split = [](Sizes& strides) {
    for (int64_t& stride : strides) stride *= 2;
    strides.push_back(1);
  };
  for (const int input : graph.complex_inputs) {
    split(interface.inputs[input]);
    if (Buffer& weight = interface.frozen[input]; weight.defined()) weight = ops::as_real(weight);
  }
  for (const int output : graph.complex_outputs) {
    // Left to itself, the compiler might keep the parts apart.
    Sizes descending(graph.outputs[output].value->rank() - 1);
    std::iota(descending.rbegin(), descending.rend(), 1);
    Sizes strides = interface.outputs[output].value_or(descending);
    split(strides);
    interface.outputs[output] = strides;
  }
  return interface;
}

}  // namespace

Program compile(const Graph& graph, const StridedInterface& interface,
                const CompileOptions& options) {
  if (interface.inputs.size() != graph.inputs.size() ||
      interface.frozen.size() != graph.inputs.size() ||
      interface.outputs.size() != graph.outputs.size()) {
    fail(ErrorKind::Value, "expected layouts for {} inputs and {} outputs", graph.inputs.size(),
         graph.outputs.size());
  }
  const StridedInterface real = of_parts(graph, interface);
  Adapter adapter(real);
  Program program = compile(adapter.adapt_outputs(adapter.adapt_inputs(graph)), options);
  adapter.describe(program);
  ComplexInterface complex(graph);
  for (int input = static_cast<int>(graph.inputs.size()); input-- > 0;) {
    if (interface.frozen[input].defined()) complex.remove_input(input);
  }
  complex.describe(program.inputs, program.outputs);
  return program;
}

}  // namespace wootz
