#include "api/operator_call.h"

#include <algorithm>
#include <bit>
#include <map>
#include <memory>
#include <set>

#include "api/environment.h"
#include "aten/operator.h"
#include "aten/registry.h"
#include "aten/sparse.h"
#include "base/overloaded.h"
#include "device/stream.h"
#include "execute/executable.h"
#include "os/fork.h"
#include "tensor/complex.h"

namespace wootz {
namespace {

constexpr std::string_view kNamespace = "aten.";
constexpr size_t kMostCompilations = 1024;

struct CompiledCall {
  Executable executable;
  int threads;
  bool is_list;
};

/// The least size along `axis` that shares a compilation with the tensor's own.
int64_t least_size(const CallArgument& argument, int axis) {
  const int64_t size = std::get<Buffer>(argument.value).shape()[axis];
  if (axis != argument.varying_axis) return size;
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size)));
}

/// Appends all that a compilation depends on to `key`, and the tensors to `inputs`.
void describe(const CallArgument& argument, std::string& key, std::vector<Buffer>& inputs) {
  const auto append = [&](int64_t value) {
    key.append(reinterpret_cast<const char*>(&value), sizeof(value));
  };
  key += static_cast<char>(argument.value.index());
  std::visit(Overloaded{[](std::monostate) {},
                        [&](double value) { append(std::bit_cast<int64_t>(value)); },
                        [&](const std::string& text) {
                          append(std::ssize(text));
                          key += text;
                        },
                        [&](const Buffer& tensor) {
                          append(tensor.rank() * kDTypeCount + static_cast<int>(tensor.dtype()));
                          for (int d = 0; d < tensor.rank(); ++d) append(least_size(argument, d));
                          inputs.push_back(tensor);
                        },
                        [&](const CallArgument::List& items) {
                          append(std::ssize(items));
                          for (const CallArgument& item : items) describe(item, key, inputs);
                        },
                        [&](auto integer) { append(static_cast<int64_t>(integer)); }},
             argument.value);
}

/// Builds the graph of one call. Its inputs are in the order in which `describe` meets them.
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

  void name_positional(const ops::Schema& schema) {
    for (size_t i = 0; i < call_.positional.size(); ++i) {
      given_[i].name =
          i < schema.parameters.size() ? std::string_view(schema.parameters[i].name) : "";
    }
  }

  /// How many numbers fit only loosely: as a tensor, or by mixing up bools and other numbers. It
  /// tells `max(x, 1)` from `max(x, y)`, and `var(x, 1)` from `var(x, True)`.
  int looseness(const ops::Schema& schema) const {
    int count = 0;
    for (const auto& [name, argument] : given_) {
      const auto* number = argument.as<ops::Tensor>();
      if (number == nullptr || !number->is_number()) continue;
      const auto& parameter =
          *std::ranges::find(schema.parameters, name, &ops::Schema::Parameter::name);
      const bool takes_bool =
          parameter.default_value == "True" || parameter.default_value == "False";
      const bool is_mixed_up = parameter.type == ops::Schema::Type::Number &&
                               takes_bool != (number->dtype() == DType::Bool);
      if (parameter.type == ops::Schema::Type::Tensor || is_mixed_up) ++count;
    }
    return count;
  }

  const ops::Operator& choose_overload() {
    if (call_.is_sparse) {
      const ops::Operator& op = ops::sparse_operator(call_.name);
      name_positional(op.schema);
      return op;
    }
    std::string name = std::string(kNamespace) + call_.name;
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

class CompilationCache {
 public:
  std::shared_ptr<const CompiledCall> find(const std::string& key) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    found->second.last_use = ++clock_;
    return found->second.compilation;
  }

  void insert(const std::string& key, const std::shared_ptr<const CompiledCall>& compilation) {
    decltype(entries_)::node_type evicted;  // destroyed after the lock is released
    const std::lock_guard lock(mutex_);
    entries_.try_emplace(key, Entry{compilation, ++clock_});
    if (entries_.size() <= kMostCompilations) return;
    evicted = entries_.extract(std::ranges::min_element(
        entries_, {}, [](const auto& entry) { return entry.second.last_use; }));
  }

 private:
  struct Entry {
    std::shared_ptr<const CompiledCall> compilation;
    uint64_t last_use;
  };

  ForkSafeMutex mutex_;
  std::map<std::string, Entry> entries_;
  uint64_t clock_ = 0;
};

/// That of the tensors which are not in host memory. The others are copied there.
Device device_for(const OperatorCall& call, const std::vector<Buffer>& inputs) {
  Device device = Device::cpu();
  for (const std::vector<Buffer>* tensors : {&inputs, &call.out}) {
    for (const Buffer& tensor : *tensors) {
      if (tensor.in_host_memory()) continue;
      if (!device.is_host() && tensor.device() != device) {
        fail(ErrorKind::Value, "{} got Buffers on both {} and {}; move one with to()", call.name,
             device, tensor.device());
      }
      device = tensor.device();
    }
  }
  return device;
}

std::shared_ptr<const CompiledCall> compilation_for(const OperatorCall& call,
                                                    std::vector<Buffer>& inputs) {
  static auto* const cache = new CompilationCache;
  std::string key = call.name + '(';
  for (const CallArgument& argument : call.positional) describe(argument, key, inputs);
  for (const auto& [name, argument] : call.keywords) {
    key.append(1, ',').append(name).append(1, '=');
    describe(argument, key, inputs);
  }
  const Device device = device_for(call, inputs);
  if (!device.is_host()) key += format(")on {}", device);
  std::shared_ptr<const CompiledCall> compilation = cache->find(key);
  if (compilation == nullptr) {
    compilation = std::make_shared<const CompiledCall>(CallLowering(call).compile(device));
    cache->insert(key, compilation);
  }
  return compilation;
}

/// Makes the outputs ahead of the run. False if their sizes are not known yet, or if those provided
/// are wrong, which is better reported at once.
bool prepare_outputs(const Program& program, std::vector<Buffer>& outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorSpec& spec = program.outputs[i];
    if (!is_static(spec.shape)) return false;
    Sizes shape;
    for (const Sym& size : spec.shape) shape.push_back(size.offset());
    if (!outputs[i].defined()) outputs[i] = Buffer(spec.dtype, shape);
    if (outputs[i].dtype() != spec.dtype || outputs[i].shape() != shape || outputs[i].read_only()) {
      return false;
    }
  }
  return true;
}

}  // namespace

bool is_in_place(std::string_view name) { return name.ends_with('_') && !name.ends_with("__"); }

OperatorResults call_operator(const OperatorCall& call) {
  std::vector<Buffer> inputs;
  const std::shared_ptr<const CompiledCall> compilation = compilation_for(call, inputs);
  const Program& program = compilation->executable.program();
  std::vector<Buffer> outputs = call.out;
  if (is_in_place(call.name)) {
    if (!outputs.empty() || call.positional.empty() ||
        !std::holds_alternative<Buffer>(call.positional[0].value)) {
      fail(ErrorKind::Type,
           "{} writes to its first argument, which must be a Buffer, and takes no out", call.name);
    }
    outputs = {inputs[0]};
  }
  if (outputs.empty()) outputs.resize(program.outputs.size());
  if (outputs.size() != program.outputs.size()) {
    fail(ErrorKind::Type, "{} has {} results, but there is room for {}", call.name,
         program.outputs.size(), outputs.size());
  }

  std::vector<Buffer> mutated;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (program.inputs[i].mutated) mutated.push_back(inputs[i]);
  }
  const Stream stream = Stream::current(Device::cpu());
  // A GPU's Executable queues its own work.
  if (stream.is_default() || program.target.gpu || !prepare_outputs(program, outputs)) {
    compilation->executable.run(inputs, outputs,
                                {.threads = compilation->threads, .results_on_host = false});
    return {std::move(outputs), compilation->is_list, compilation->executable.device(),
            std::move(mutated)};
  }
  Work work;
  for (size_t i = 0; i < inputs.size(); ++i) {
    work.uses.push_back(
        {inputs[i].storage(), program.inputs[i].mutated ? Access::Write : Access::Read});
  }
  for (const Buffer& output : outputs) work.uses.push_back({output.storage(), Access::Write});
  work.run = [compilation, inputs = std::move(inputs), outputs](Queue* /*queue*/) mutable {
    compilation->executable.run(inputs, outputs, {.threads = compilation->threads});
  };
  stream.submit(std::move(work));
  return {std::move(outputs), compilation->is_list, Device::cpu(), std::move(mutated)};
}

std::vector<std::string> operator_names() {
  std::set<std::string> names;
  for (const ops::OperatorInfo& op : ops::list_operators()) {
    if (!op.name.starts_with(kNamespace)) continue;
    const std::string name =
        op.name.substr(kNamespace.size(), op.name.rfind('.') - kNamespace.size());
    names.insert(name);
    if (std::ranges::count(op.derived_forms, "in-place") > 0 && !name.ends_with('_')) {
      names.insert(name + '_');
    }
  }
  return {names.begin(), names.end()};
}

}  // namespace wootz
