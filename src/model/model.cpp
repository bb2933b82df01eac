#include "model/model.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "device/stream.h"
#include "device/transfer.h"
#include "execute/layout_checker.h"
#include "model/call_lock.h"
#include "os/atomic_file.h"
#include "os/open_file.h"

namespace wootz {
namespace {

bool same_contents(const Buffer& a, const Buffer& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         (a.data() == b.data() || std::ranges::equal(a.bytes(), b.bytes()));
}

/// The input of the first tensor among the arguments, or -1.
int first_tensor(const Tree& tree) {
  if (tree.kind == Tree::Kind::Tensor) return tree.slot;
  for (const Tree& child : tree.children) {
    if (const int slot = first_tensor(child); slot >= 0) return slot;
  }
  return -1;
}

std::vector<Method> only_method(Program program, Signature signature) {
  std::vector<Method> methods = {{std::string(kDefaultMethod), std::move(signature)}};
  methods[0].programs.push_back(std::move(program));
  return methods;
}

}  // namespace

size_t merge_state(std::vector<StateSpec>& state, const StateSpec& spec,
                   const std::string& method) {
  const size_t position = std::ranges::find(state, spec.name, &StateSpec::name) - state.begin();
  if (position == state.size()) state.push_back(spec);
  if (same_contents(state[position].initial, spec.initial)) return position;
  fail(ErrorKind::Value,
       "methods share the buffer '{}' by its name, but '{}' has another dtype, shape or value for "
       "it "
       "than an earlier method",
       spec.name, method);
}

struct Model::LoadedMethod {
  std::string name;
  Executable executable;
  Signature signature;
  std::span<const TensorSpec> inputs;
  std::span<const TensorSpec> outputs;
  /// For each of the Program's inputs after `inputs`, the position of its buffer in the state.
  std::vector<size_t> state_positions;
  /// The input whose place new outputs take, or -1.
  int leading_input = -1;
};

struct Model::Shared {
  std::vector<std::string> method_names;
  std::vector<LoadedMethod> methods;
  std::vector<StateSpec> state;
  int threads = 1;
  ProgramSource source;
  Device device;

  void add_method(Method method) {
    if (std::ranges::count(method_names, method.name) > 0) {
      fail(ErrorKind::Value, "two methods are called '{}'", method.name);
    }
    method_names.push_back(method.name);
    LoadedMethod& loaded = methods.emplace_back(
        LoadedMethod{std::move(method.name), Executable(std::move(method.programs.at(0)), device),
                     std::move(method.signature)});
    const Program& program = loaded.executable.program();
    const size_t state_count = loaded.signature.state.size();
    loaded.inputs = std::span(program.inputs).first(program.inputs.size() - state_count);
    loaded.outputs = program.outputs;
    for (const Parameter& parameter : loaded.signature.parameters) {
      if (loaded.leading_input < 0) loaded.leading_input = first_tensor(parameter.tree);
    }
    loaded.state_positions.resize(state_count);
    for (const StateSpec& spec : loaded.signature.state) {
      loaded.state_positions.at(spec.slot - loaded.inputs.size()) =
          merge_state(state, spec, loaded.name);
    }
  }
};

struct Model::State {
  template <class Items, class Value>
  State(const Items& items, Value value_of, const Device& device) {
    const StreamScope synchronous(Device::cpu().default_stream());
    for (const auto& item : items) {
      const Buffer& value = std::invoke(value_of, item);
      buffers.emplace_back(value.dtype(), value.shape(), device).inplace_copy_from(value);
    }
  }

  std::vector<Buffer> buffers;
  CallLock lock;
  std::vector<TensorView> arguments;  // of the call that holds the lock
};

Model::Model(std::vector<Method> methods, int threads, ProgramSource source, const Device& device) {
  auto shared = std::make_shared<Shared>(
      Shared{.threads = threads, .source = std::move(source), .device = device});
  for (Method& method : methods) shared->add_method(std::move(method));
  for (const LoadedMethod& method : shared->methods) {
    if (methods.size() == 1 || method.name == kDefaultMethod) method_ = &method;
  }
  state_ = std::make_shared<State>(shared->state, &StateSpec::initial, device);
  shared_ = std::move(shared);
}

Model::Model(Program program, Signature signature, int threads, const Device& device)
    : Model(only_method(std::move(program), std::move(signature)), threads, {}, device) {}

std::span<const std::string> Model::method_names() const { return shared_->method_names; }

Model Model::method(std::string_view name) const {
  const auto found = std::ranges::find(shared_->methods, name, &LoadedMethod::name);
  if (found == shared_->methods.end()) {
    fail(ErrorKind::Value, "the model has no method '{}'; it has {}", name, join(method_names()));
  }
  Model other = *this;
  other.method_ = &*found;
  return other;
}

const Model::LoadedMethod& Model::chosen() const {
  if (has_method()) return *method_;
  fail(ErrorKind::Type, "the model has several methods, so choose one of {}", join(method_names()));
}

const std::string& Model::method_name() const { return chosen().name; }
const Executable& Model::executable() const { return chosen().executable; }
const Signature& Model::signature() const { return chosen().signature; }
int Model::threads() const { return shared_->threads; }
const Device& Model::device() const { return shared_->device; }
std::span<const TensorSpec> Model::inputs() const { return chosen().inputs; }
std::span<const TensorSpec> Model::outputs() const { return chosen().outputs; }
const std::string& Model::state_name(size_t i) const { return shared_->state[i].name; }
std::span<const Buffer> Model::state() const { return state_->buffers; }

void Model::require_input_count(size_t count) const {
  if (count == inputs().size()) return;
  fail(ErrorKind::Type, "the model takes {} inputs ({}), got {}", inputs().size(),
       join(inputs(), ", ", [](const TensorSpec& spec) { return spec.name; }), count);
}

void Model::run(std::span<const Buffer> inputs, std::span<Buffer> outputs,
                std::vector<LaunchTiming>* timings, const GiveUpInput* give_up) const {
  require_input_count(inputs.size());
  const LoadedMethod& method = *method_;
  for (const LayoutRule& rule : method.signature.layout_rules) {
    if (inputs[rule.slot].defined())
      check_layout(rule, method.inputs[rule.slot].name, view_of(inputs[rule.slot]));
  }
  const Buffer* leading = method.leading_input >= 0 ? &inputs[method.leading_input] : nullptr;
  const RunOptions options{
      .threads = threads(),
      .timings = timings,
      .results_on_host = leading == nullptr || !leading->defined() || leading->in_host_memory(),
      .give_up = give_up};
  if (method.state_positions.empty()) return method.executable.run(inputs, outputs, options);

  std::vector<Buffer> arguments(inputs.begin(), inputs.end());
  for (const size_t position : method.state_positions) arguments.push_back(state()[position]);
  const std::lock_guard lock(state_->lock);
  state_->lock.require_no_abandoned_call();
  method.executable.run(arguments, outputs, options);
}

void Model::run(std::span<const TensorView> inputs, std::span<const TensorView> outputs) const {
  require_input_count(inputs.size());
  const LoadedMethod& method = *method_;
  for (const LayoutRule& rule : method.signature.layout_rules)
    check_layout(rule, method.inputs[rule.slot].name, inputs[rule.slot]);
  const RunOptions options{.threads = threads()};
  if (method.state_positions.empty()) return method.executable.run(inputs, outputs, options);
  if (!device().is_host()) {
    std::vector<Buffer> results = buffers_over(outputs, method.outputs, "output");
    return run(buffers_over(inputs, method.inputs, "input"), results);
  }

  const std::lock_guard lock(state_->lock);
  state_->lock.require_no_abandoned_call();
  std::vector<TensorView>& arguments = state_->arguments;
  arguments.assign(inputs.begin(), inputs.end());
  for (const size_t position : method.state_positions) {
    state()[position].synchronize();
    arguments.push_back(view_of(state()[position]));
  }
  method.executable.run(arguments, outputs, options);
}

std::vector<Sizes> Model::output_shapes(std::span<const TensorView> inputs) const {
  require_input_count(inputs.size());
  std::vector<TensorView> arguments(inputs.begin(), inputs.end());
  for (const size_t position : method_->state_positions) {
    arguments.push_back(view_of(state()[position]));
  }
  std::vector<int64_t> symbols(program().symbol_count);
  executable().solve_symbols(arguments, symbols);
  std::vector<bool> solved(symbols.size());
  for (const TensorSpec& input : program().inputs) {
    for (const Sym& size : input.shape) {
      size.for_each_leaf([&](const AtomPtr& symbol) { solved[symbol->id] = true; });
    }
  }
  std::vector<Sizes> shapes;
  for (const TensorSpec& output : outputs()) {
    Sizes& shape = shapes.emplace_back();
    for (const Sym& size : output.shape) {
      size.for_each_leaf([&](const AtomPtr& symbol) {
        if (solved[symbol->id]) return;
        fail(ErrorKind::Value,
             "the shape of output '{}' depends on the values of the inputs, so a run must make it",
             output.name);
      });
      shape.push_back(size.evaluate(symbols));
    }
  }
  return shapes;
}

void Model::reset() const {
  const std::lock_guard lock(state_->lock);
  // As one batch, which is complete even if its wait raises the error of a GPU's earlier work.
  std::vector<Buffer> initial;
  for (const StateSpec& spec : shared_->state) initial.push_back(spec.initial);
  batch_inplace_copy(state(), initial);
  state_->lock.forget_abandoned_call();
}

Model Model::clone() const {
  Model other = *this;
  other.state_ = std::make_shared<State>(shared_->state, &StateSpec::initial, device());
  return other;
}

Model Model::snapshot() const {
  Model other = *this;
  const std::lock_guard lock(state_->lock);
  state_->lock.require_no_abandoned_call();
  other.state_ = std::make_shared<State>(state(), std::identity(), device());
  return other;
}

void Model::save(const std::string& path, std::span<const Target> targets) const {
  if (!shared_->source.methods_for) fail(ErrorKind::NotImplemented, "this model cannot be saved");
  if (has_suffix(path, ".pt2")) {  // most likely the export, which cannot be had back
    fail(ErrorKind::Value, "cannot save '{}': this writes a .wootz file, not an export; name it so",
         path);
  }
  AtomicFile file(path);  // first, so that a bad path costs no compilation
  write_wootz_file(shared_->source.methods_for(targets),
                   [&](std::span<const std::byte> bytes) { file.write(bytes); });
  file.commit();
}

std::vector<std::byte> Model::to_bytes() const {
  std::vector<Method> methods;
  if (const ProgramSource& source = shared_->source; source.methods_for && !source.compiles) {
    methods = source.methods_for({});
  } else {
    for (const LoadedMethod& method : shared_->methods) {
      methods.push_back({method.name, method.signature, {method.executable.program()}});
    }
  }
  std::vector<std::byte> file;
  write_wootz_file(methods, [&](std::span<const std::byte> bytes) {
    file.insert(file.end(), bytes.begin(), bytes.end());
  });
  return file;
}

}  // namespace wootz
