#include "api/operator_call.h"

#include <algorithm>
#include <memory>
#include <set>

#include "api/call_cache.h"
#include "aten/registry.h"
#include "base/error.h"
#include "device/stream.h"

namespace wootz {
namespace {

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
  if (stream.is_default() || program.target.is_gpu() || !prepare_outputs(program, outputs)) {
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
    if (!op.name.starts_with(kCallNamespace)) continue;
    const std::string name =
        op.name.substr(kCallNamespace.size(), op.name.rfind('.') - kCallNamespace.size());
    names.insert(name);
    if (std::ranges::count(op.derived_forms, "in-place") > 0 && !name.ends_with('_')) {
      names.insert(name + '_');
    }
  }
  return {names.begin(), names.end()};
}

}  // namespace wootz
