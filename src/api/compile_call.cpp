#include "api/compile_call.h"

#include <algorithm>
#include <bit>
#include <memory>

#include "api/environment.h"
#include "aten/operator.h"
#include "aten/registry.h"
#include "aten/sparse.h"
#include "base/overloaded.h"
#include "device/stream.h"
#include "tensor/complex.h"

namespace wootz {
namespace {

class CallLowering {
 public:
  explicit CallLowering(const OperatorCall& call) : call_(call) {
    for (const CallArgument& argument : call.positional) {
      given_.push_back({"", convert(argument, format("argument {}", given_.size()))});
    }
    for (const auto& [name, argument] : call.keywords)
      given_.push_back({name, convert(argument, name)});
  }

  CompiledCall compile(const Device& device) {
    const ops::Operator& op = choose_overload();
    builder_.set_origin(std::make_shared<const Origin>(Origin{op.schema.full_name(), ""}));
    const ops::Arguments before = op.bind(builder_, given_);
    ops::Arguments arguments = before;
    Graph& graph = builder_.graph();
    const ops::Tensors results = op.lower(builder_, arguments);
    for (const ops::Tensor& result : results) {
      const std::string name =
          results.size() == 1 ? "out" : format("out[{}]", graph.outputs.size());
      ops::add_output(name, result);
    }
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (!arguments[i].was_written) continue;
      const auto* input = before[i].as<ops::Tensor>()->value()->as<prim::Input>();
      if (input != nullptr) {
        graph.mutations.push_back({input->index, arguments[i].as<ops::Tensor>()->value()});
      }
    }
    const CompileOptions options = resolve_options({.device = device});
    const StreamScope synchronous(Device::cpu().default_stream());
    return {Executable(wootz::compile(builder_.finish(), options), device), options.threads,
            op.declaration.ends_with("[]")};
  }

 private:
  Shape shape_of(const CallArgument& tensor) {
    const Sizes& sizes = std::get<Buffer>(tensor.value).shape();
    Shape shape(sizes.begin(), sizes.end());
    const int64_t least = tensor.varying_axis < 0 ? 0 : least_size(tensor, tensor.varying_axis);
    if (least > 1) {
      shape[tensor.varying_axis] = Sym::symbol(0, {least, 2 * least - 1}, least + least / 2);
      builder_.graph().symbol_count = 1;
    }
    return shape;
  }

  ops::Argument convert(const CallArgument& argument, const std::string& name) {
    return std::visit(
        Overloaded{[](std::monostate) { return ops::Argument(); },
                   [](const std::string& text) { return ops::Argument{text}; },
                   [](DType dtype) { return ops::Argument{dtype}; },
                   [&](const Buffer& tensor) {
                     return ops::Argument{
                         ops::add_input(builder_, name, tensor.dtype(), shape_of(argument))};
                   },
                   [&](const CallArgument::List& items) {
                     ops::Arguments list;
                     for (const CallArgument& item : items) {
                       list.push_back(convert(item, format("{}[{}]", name, list.size())));
                     }
                     return ops::Argument{std::move(list)};
                   },
                   [](auto number) { return ops::Argument{ops::Tensor(number)}; }},
        argument.value);
  }

  void name_positional(const Schema& schema) {
    for (size_t i = 0; i < call_.positional.size(); ++i) {
      given_[i].name =
          i < schema.parameters.size() ? std::string_view(schema.parameters[i].name) : "";
    }
  }

  /// How many numbers fit only loosely: as a tensor, or by mixing up bools and other numbers. It
  /// tells `max(x, 1)` from `max(x, y)`, and `var(x, 1)` from `var(x, True)`.
  int looseness(const Schema& schema) const {
    int count = 0;
    for (const auto& [name, argument] : given_) {
      const auto* number = argument.as<ops::Tensor>();
      if (number == nullptr || !number->is_number()) continue;
      const auto& parameter = *std::ranges::find(schema.parameters, name, &Schema::Parameter::name);
      const bool takes_bool =
          parameter.default_value == "True" || parameter.default_value == "False";
      const bool is_mixed_up =
          parameter.type == Schema::Type::Number && takes_bool != (number->dtype() == DType::Bool);
      if (parameter.type == Schema::Type::Tensor || is_mixed_up) ++count;
    }
    return count;
  }

  const ops::Operator& choose_overload() {
    if (call_.is_sparse) {
      const ops::Operator& op = ops::sparse_operator(call_.name);
      name_positional(op.schema);
      return op;
    }
    std::string name = std::string(kCallNamespace) + call_.name;
    if (is_in_place(name)) name.pop_back();
    const std::span<const ops::Operator* const> overloads = ops::overloads_of(name);
    if (overloads.empty()) fail(ErrorKind::NotImplemented, "there is no operator '{}'", call_.name);
    const ops::Operator* best = nullptr;
    int best_looseness = INT32_MAX;
    for (const ops::Operator* op : overloads) {
      name_positional(op->schema);
      if (!op->accepts(given_) || looseness(op->schema) >= best_looseness) continue;
      best = op;
      best_looseness = looseness(op->schema);
    }
    if (best == nullptr) {
      name_positional({});
      const auto show = [](const ops::NamedArgument& given) {
        return format("{}{}{}", given.name, given.name.empty() ? "" : "=", given.argument);
      };
      fail(ErrorKind::Type, "{}({}) fits none of:\n  {}", call_.name, join(given_, ", ", show),
           join(overloads, "\n  ", [](const ops::Operator* op) { return op->declaration; }));
    }
    name_positional(best->schema);
    return *best;
  }

  const OperatorCall& call_;
  GraphBuilder builder_;
  std::vector<ops::NamedArgument> given_;
};

}  // namespace

int64_t least_size(const CallArgument& argument, int axis) {
  const int64_t size = std::get<Buffer>(argument.value).shape()[axis];
  if (axis != argument.varying_axis) return size;
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size)));
}

CompiledCall compile_call(const OperatorCall& call, const Device& device) {
  return CallLowering(call).compile(device);
}

}  // namespace wootz
