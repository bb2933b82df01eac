#include "import/pt2/scope.h"

#include <algorithm>
#include <array>

#include "aten/registry.h"
#include "base/overloaded.h"
#include "tensor/complex.h"
#include "tensor/elementwise.h"
#include "tensor/philox.h"

namespace wootz::pt2 {
namespace {

using ops::require;
using ops::support_only;
using ops::Tensor;
using ops::Tensors;

std::string describe(const TensorMeta& meta) {
  const auto size = [](const Size& x) { return x.hint ? std::to_string(*x.hint) : "?"; };
  return format("{}{}[{}]", meta.is_dense ? "" : "sparse ",
                meta.dtype ? to_string(*meta.dtype) : "an unknown dtype",
                join(meta.sizes, ", ", size));
}

ops::Argument from_literal(const Literal& literal) {
  return std::visit(Overloaded{[](std::monostate) { return ops::Argument(); },
                               [](const std::string& text) { return ops::Argument{text}; },
                               [](auto number) { return ops::Argument{Tensor(number)}; }},
                    literal);
}

/// PyTorch itself records a wrong shape for this call.
bool is_misrecorded(const Node& node) {
  const Literal* dim = node.passed("dim").as<Literal>();
  return node.target == "aten.unique_consecutive.default" && dim != nullptr &&
         std::holds_alternative<int64_t>(*dim) && std::get<int64_t>(*dim) < 0;
}

/// What follows such a call was traced with the wrong record, so it cannot be trusted either.
std::string_view advice_on_mismatch(const Node& node) {
  constexpr std::array kOnceMisrecorded{"aten.lstm.",   "aten.gru.",      "aten.rnn_",
                                        "aten.unique_", "aten._unique2.", "aten.bincount."};
  const auto is_target = [&](const char* start) { return node.target.starts_with(start); };
  return std::ranges::any_of(kOnceMisrecorded, is_target)
             ? ". PyTorch before 2.13 records this wrongly, so export with a later release"
             : "";
}

/// torchvision tells the exporter that NMS keeps at least two boxes, which eager does not ask.
bool asserts_two_boxes(const Graph& graph, const Node& node) {
  constexpr std::string_view kLead = "Runtime assertion failed for expression ";
  const Literal* literal = node.passed("assert_msg").as<Literal>();
  const auto* message = literal != nullptr ? std::get_if<std::string>(literal) : nullptr;
  const size_t end = message != nullptr ? message->find(" >= 2 on node") : std::string::npos;
  if (end == std::string::npos || !message->starts_with(kLead)) return false;
  const std::string symbol =
      format("Symbol('{}'", message->substr(kLead.size(), end - kLead.size()));
  return std::ranges::any_of(graph.nodes, [&](const Node& other) {
    if (other.target != "torchvision.nms.default" || other.outputs.empty()) return false;
    const auto* kept = other.outputs[0].as<Reference>();
    const auto found = kept != nullptr ? graph.tensors.find(kept->name) : graph.tensors.end();
    return found != graph.tensors.end() && found->second.sizes.size() == 1 &&
           found->second.sizes[0].expression.starts_with(symbol);
  });
}

/// A view of a view is one view, whose position can double in length each time. Where eager makes
/// a copy, so may Wootz, and it does once the position is long.
Tensor untangled(Tensor x) {
  constexpr int kMostCoordinates = 64;
  const Tensor stored = ops::as_real(x);
  const auto* view = x.is_number() ? nullptr : stored.value()->as<prim::View>();
  if (view == nullptr) return x;
  int count = 0;
  for (const Sym& place : view->position)
    place.for_each_leaf([&](const AtomPtr& leaf) { count += leaf->has_variables ? 1 : 0; });
  if (count <= kMostCoordinates) return x;
  return ops::from_real(x.wrap(x.graph().materialize(stored.value())), x.dtype());
}

}  // namespace

void require_within_limits(std::span<const Sym> shape, std::string_view what) {
  support_only(shape.size() <= kMaxRank, "{} has {} axes, and the limit is {}", what, shape.size(),
               kMaxRank);
  int64_t room = kMaxElements;
  for (const Sym& size : shape) {
    ops::require_short(size);
    room /= std::max<int64_t>(size.bounds().min, 1);
  }
  support_only(room > 0, "{} has more than {} elements", what, kMaxElements);
}

void Translation::report(const std::string& name, const std::string& reason,
                         const std::string& module_path) {
  auto [entry, is_new] =
      reported.try_emplace({name, reason}, unsupported.size(), std::set<std::string>());
  if (is_new) unsupported.push_back({name, reason, {}});
  auto& [place, paths] = entry->second;
  if (!module_path.empty() && paths.insert(module_path).second)
    unsupported[place].module_paths.push_back(module_path);
}

void Scope::bind(const Argument& reference, Binding value) {
  if (const auto* named = reference.as<Reference>())
    bindings_.insert_or_assign(named->name, std::move(value));
}

const TensorMeta* Scope::meta(const Argument& reference) const {
  const auto* named = reference.as<Reference>();
  if (named == nullptr || named->kind != Reference::Kind::Tensor) return nullptr;
  const auto found = source_.tensors.find(named->name);
  return found == source_.tensors.end() ? nullptr : &found->second;
}

Variable* Scope::find(const Argument& argument) {
  const auto* named = argument.as<Reference>();
  if (named == nullptr) return nullptr;
  const auto found = bindings_.find(named->name);
  require(found != bindings_.end(), "the value '{}' is used but never defined", named->name);
  if (const auto* missing = std::get_if<Unavailable>(&found->second))
    fail(missing->kind, "{}", missing->reason);
  return &std::get<Variable>(found->second);
}

Variable Scope::variable(const Argument& argument) {
  if (Variable* named = find(argument)) return *named;
  const ops::Argument value = evaluate(argument);
  support_only(value.as<Tensor>() != nullptr, "{} is neither a tensor nor a number", value);
  return {value.as<Tensor>()->in(builder_), nullptr};
}

ops::Argument Scope::evaluate(const Argument& argument) {
  if (Variable* named = find(argument)) return {named->read()};
  if (const auto* literal = argument.as<Literal>()) return from_literal(*literal);
  if (const auto* dtype = argument.as<DType>()) return {*dtype};
  if (const auto* number = argument.as<std::complex<double>>())
    return {ops::complex_number(builder_, *number)};
  if (const auto* large = argument.as<LargeInteger>())
    fail(ErrorKind::NotImplemented, "the integer {} does not fit in int64", large->value);
  const auto* list = argument.as<std::vector<Argument>>();
  if (list == nullptr) {
    const auto* foreign = argument.as<Foreign>();
    fail(ErrorKind::NotImplemented, "it has an argument of the kind '{}'",
         foreign != nullptr ? foreign->kind : "as_graph");
  }
  ops::Arguments items;
  for (const Argument& item : *list) items.push_back(evaluate(item));
  return {std::move(items)};
}

Variable Scope::stand_in(const Argument& reference) {
  const auto any_size = [&](int64_t hint) {
    return Sym::symbol(builder_.graph().symbol_count++, {0, INT64_MAX}, hint);
  };
  const TensorMeta* recorded = meta(reference);
  if (recorded == nullptr) return {Tensor::number(builder_, any_size(1)), nullptr};
  Shape shape;
  for (const Size& size : recorded->sizes) {
    try {
      shape.push_back(translation_.symbols.evaluate(size));
    } catch (const Error&) {
      shape.push_back(any_size(size.hint.value_or(2)));
    }
  }
  const DType dtype = std::min(recorded->dtype.value_or(DType::Float64), DType::Complex128);
  return {ops::full(builder_, dtype, shape, 0), recorded};
}

void Scope::lower_nodes() {
  for (const Node& node : source_.nodes) {
    builder_.set_origin(std::make_shared<const Origin>(Origin{node.target, node.module_path}));
    const size_t known = builder_.graph().nodes.size();
    try {
      lower(node);
    } catch (const Error& error) {
      if (translation_.primitive_count > kMaxPrimitives) throw;
      if (error.kind() == ErrorKind::NotImplemented) {
        translation_.report(node.target, error.what(), node.module_path);
      } else if (translation_.unsupported.empty()) {  // Otherwise a stand-in may be to blame.
        if (node.module_path.empty()) throw;
        fail(error.kind(), "{}, in the module '{}'", error.what(), node.module_path);
      }
      for (const Argument& output : node.outputs) {
        const TensorMeta* recorded = meta(output);
        if (recorded != nullptr && !(recorded->dtype && ops::is_computed(*recorded->dtype))) {
          bind(output, Unavailable{format("it takes {}", describe(*recorded))});
        } else {
          bind(output, stand_in(output));
        }
      }
    }
    translation_.primitive_count += 1 + builder_.graph().nodes.size() - known;
    support_only(translation_.primitive_count <= kMaxPrimitives,
                 "its operators come to more than {} primitives", kMaxPrimitives);
  }
  builder_.set_origin(nullptr);
  require(regions_.empty(), "a vmap does not end");
  for (const Argument& output : source_.outputs) loose_axes_.require_rank(output);
}

void Scope::lower(const Node& node) {
  if (node.target == "aten._assert_scalar.default" && asserts_two_boxes(source_, node)) return;
  // PyTorch 2.9 leaves this in the export of a padded nn.TransformerEncoder, with no reader.
  if (node.target == "aten._nested_tensor_from_mask_left_aligned.default") return;
  const bool is_higher_order = node.target.starts_with("higher_order.");
  if (!is_higher_order && !node.target.starts_with("torch._functorch.predispatch."))
    return lower_operator(node);
  for (const NamedArgument& input : node.inputs) loose_axes_.require_rank(input.argument);
  is_higher_order ? lower_higher_order(node) : lower_vmap_step(node);
}

void Scope::lower_operator(const Node& node) {
  std::vector<ops::NamedArgument> given;
  std::optional<ops::GivenSeed> seed;
  for (const auto& [name, argument] : node.inputs) {
    if (name == ops::kSeedArgument) {
      seed.emplace(variable(argument).read());
    } else {
      given.push_back({name, evaluate_operand(node, argument)});
    }
  }
  const std::optional<ops::Resolution> call = ops::resolve(node.target, given);
  if (!call) {
    for (const NamedArgument& input : node.inputs) loose_axes_.require_rank(input.argument);
    return lower_user_operator(node, given);
  }
  const ops::Operator& op = *call->op;
  ops::Arguments arguments =
      op.bind(builder_, std::span(given).first(given.size() - call->out_count));
  loose_axes_.follow(node, op, arguments);
  if (op.has(ops::Trait::TakesLayout)) {
    const Argument& tensor = node.passed(op.schema.parameters[0].name);
    arguments.push_back(layout_of(tensor));
    rely_on_layout(node, variable(tensor));
  }
  if (op.aliasing == ops::Aliasing::Storage) {
    support_only(call->out_count == 0, "it has no out= form here");
    return bind_results(node, lower_on_storage(node, op, arguments));
  }
  // A view made in place, as by `squeeze_`, only gets a new name: later nodes use that one.
  const bool may_view =
      op.aliasing == ops::Aliasing::Always || op.aliasing == ops::Aliasing::UnlessCopied;
  if (may_view && call->out_count == 0) return bind_results(node, lower_view(node, op, arguments));

  const Tensors values = compute(node, op, arguments);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].was_written)
      write(node.passed(op.schema.parameters[i].name), *arguments[i].as<Tensor>(), false);
  }
  if (op.aliasing == ops::Aliasing::IfUnchanged && call->out_count == 0) {
    const Tensor* first = arguments[0].as<Tensor>();
    if (first == nullptr) return bind_results(node, views_of_each(node, op, arguments, values));
    if (!is_complex(values[0].dtype()) && values[0].value() == first->value())
      return bind_results(node, {variable(node.passed(op.schema.parameters[0].name))});
  }
  const bool is_in_place = call->is_in_place || op.schema.is_in_place;
  std::vector<Variable> results;
  for (size_t i = 0; i < values.size(); ++i) {
    if (!is_in_place && call->out_count == 0) {
      results.emplace_back(untangled(values[i]),
                           i < node.outputs.size() ? meta(node.outputs[i]) : nullptr);
      continue;
    }
    const Argument& target = is_in_place
                                 ? node.passed(op.schema.parameters[0].name)
                                 : node.inputs.at(given.size() - call->out_count + i).argument;
    write(target, untangled(values[i]), !is_in_place);
    results.push_back(variable(target));
  }
  bind_results(node, std::move(results));
}

std::vector<Variable> Scope::lower_view(const Node& node, const ops::Operator& op,
                                        ops::Arguments& arguments) {
  const Argument& first = node.passed(op.schema.parameters[0].name);
  require(meta(first) != nullptr, "{} needs a tensor to view", node.target);
  const Variable source = variable(first);
  const Tensors values = op.lower(builder_, arguments);
  const auto views = [&] {
    return source.aliases(values, [&](Tensor stand_in) {
      arguments[0] = {stand_in};
      return op.lowering(stand_in.graph(), arguments);
    });
  };
  if (op.aliasing != ops::Aliasing::UnlessCopied) return views();
  return {view_or_copy(node, op, source, values[0], [&](bool is_view) {
    if (is_view) return views()[0];
    return Variable(untangled(values[0]), node.outputs.empty() ? nullptr : meta(node.outputs[0]));
  })};
}

/// Each of `values` as an alias of its operand in the list `tensors`, if it is a view of that.
std::vector<Variable> Scope::views_of_each(const Node& node, const ops::Operator& op,
                                           const ops::Arguments& arguments, const Tensors& values) {
  const auto* operands = node.passed("tensors").as<std::vector<Argument>>();
  std::vector<Variable> results;
  for (size_t i = 0; i < values.size(); ++i) {
    results.emplace_back(untangled(values[i]),
                         i < node.outputs.size() ? meta(node.outputs[i]) : nullptr);
    if (operands == nullptr || operands->size() != values.size()) continue;
    Variable source = variable((*operands)[i]);
    if (source.read().dtype() != values[i].dtype()) continue;
    const Variable alias = source.aliases({values[i]}, [&](Tensor stand_in) {
      ops::Arguments others = arguments;
      size_t position = 0;
      for (ops::Argument& argument : others) {
        ops::for_each_tensor(argument, [&](Tensor& x) {
          if (x.is_number()) return;
          x = position++ == i ? stand_in : ops::full(stand_in.graph(), x.dtype(), x.shape(), 0);
        });
      }
      return Tensors{op.lowering(stand_in.graph(), others).at(i)};
    })[0];
    if (alias.shares_memory_with(source)) results.back() = alias;
  }
  return results;
}

std::vector<Variable> Scope::lower_on_storage(const Node& node, const ops::Operator& op,
                                              ops::Arguments& arguments) {
  Variable storage = variable(node.passed(op.schema.parameters[0].name)).storage();
  arguments[0] = {storage.read()};
  const Tensors values = op.lower(builder_, arguments);
  const Variable copy(values[0], node.outputs.empty() ? nullptr : meta(node.outputs[0]));
  if (!op.schema.returns_alias && !op.schema.is_in_place) return {copy};
  const Variable alias = storage.aliases(values, [&](Tensor stand_in) {
    arguments[0] = {stand_in};
    return op.lowering(stand_in.graph(), arguments);
  })[0];
  // What outgrows its storage gets a new one.
  return {alias.shares_memory_with(storage) || op.schema.returns_alias ? alias : copy};
}

/// See aten/families/layouts.cpp. What the inputs' shapes do not determine is None.
ops::Argument Scope::layout_of(const Argument& tensor) {
  const TensorMeta* recorded = meta(tensor);
  require(recorded != nullptr, "the layout of a tensor is not recorded");
  require(std::ssize(recorded->strides) == variable(tensor).read().rank(),
          "a tensor's recorded layout has another rank");
  const auto evaluated = [&](const std::vector<Size>& sizes) {
    ops::Arguments numbers;
    try {
      for (const Size& size : sizes)
        numbers.push_back({Tensor::number(builder_, translation_.symbols.evaluate(size))});
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::NotImplemented) throw;
      return ops::Argument();
    }
    return ops::Argument{std::move(numbers)};
  };
  return {ops::Arguments{evaluate(tensor), evaluated(recorded->strides),
                         evaluated({recorded->storage_offset})}};
}

void Scope::write(const Argument& target, Tensor value, bool may_resize) {
  Variable* variable = find(target);
  require(variable != nullptr, "only a tensor can be written to");
  const Tensor old = variable->read();
  if (may_resize && old.shape() != value.shape() &&
      (old.rank() != value.rank() || is_static(old.shape()))) {
    // Eager resizes an `out=` tensor of another shape, which gives it new memory.
    *variable = Variable(value.to(old.dtype()), nullptr);
  } else {
    variable->write(value);
  }
}

void Scope::bind_results(const Node& node, std::vector<Variable> results) {
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const auto* named = node.outputs[i].as<Reference>();
    if (named == nullptr) continue;
    std::string problem;
    ErrorKind kind = ErrorKind::NotImplemented;
    if (i < results.size()) require_within_limits(results[i].read().shape(), "a result");
    if (i >= results.size() ||
        (i > 0 && meta(node.outputs[i]) != nullptr && results[i].read().constant())) {
      problem = "is not computed";
    } else if (const TensorMeta* recorded = meta(node.outputs[i])) {
      Tensor value = results[i].read();
      // With half inputs and float32 weights, a norm keeps its statistics in float32.
      if (i > 0 && recorded->dtype == DType::Float32 && is_half(value.dtype()) &&
          value.value()->is<prim::Cast>()) {
        value = value.wrap(value.value()->operands[0]);
        results[i] = Variable(value, recorded);
      }
      if (!matches(value, *recorded) && !is_misrecorded(node)) {
        problem = format("should be {}, but Wootz computes {}{}", describe(*recorded), value,
                         advice_on_mismatch(node));
        // A refusal would let the backend hide a faulty lowering.
        const bool is_within_reach =
            recorded->is_dense && recorded->dtype && ops::is_computed(*recorded->dtype);
        if (is_within_reach) kind = ErrorKind::Runtime;
      }
    } else if (const auto size = source_.integers.find(named->name);
               size != source_.integers.end()) {
      if (const auto value = results[i].read().symbolic();
          value && results[i].read().dtype() == DType::Int64) {
        const Sym narrowed = translation_.symbols.narrow(builder_, *value, size->second,
                                                         format("the result of {}", node.target));
        if (narrowed != *value) results[i] = Variable(Tensor::number(builder_, narrowed), nullptr);
      }
    }
    if (problem.empty()) {
      if (!results[i].has_layout_premises())
        results[i].set_layout_premises(premises_of_result(node, results[i].read().rank()));
      bind(node.outputs[i], std::move(results[i]));
      continue;
    }
    if (i == 0) fail(kind, "the result of {} {}", node.target, problem);
    bind(node.outputs[i],
         Unavailable{format("result {} of {} is used, and {}", i, node.target, problem), kind});
  }
}

bool Scope::matches(Tensor value, const TensorMeta& recorded) const {
  const auto same_size = [&](const Sym& size, const Size& expected) {
    bool depends_on_data = !expected.hint;
    size.for_each_leaf([&](const AtomPtr& leaf) {
      depends_on_data |= leaf->id >= translation_.first_data_symbol;
    });
    return depends_on_data || size.hint() == expected.hint;
  };
  return recorded.is_dense && recorded.dtype == value.dtype() &&
         std::ranges::equal(value.shape(), recorded.sizes, same_size);
}

}  // namespace wootz::pt2
