#include <algorithm>
#include <utility>

#include "api/explain.h"
#include "api/load.h"
#include "api/text.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/progress.h"
#include "compiler/complex_interface.h"
#include "import/import.h"
#include "model/load_compiled.h"

namespace wootz::cli {
namespace {

std::vector<TensorSpec> specs_of(const std::vector<NamedValue>& values) {
  std::vector<TensorSpec> specs;
  for (const auto& [name, value] : values) {
    specs.push_back({name, value->dtype, value->shape, contiguous_strides(value->shape)});
  }
  return specs;
}

Interface interface_before_compiling(const ImportedModel& model) {
  std::vector<TensorSpec> inputs = specs_of(model.graph.inputs);
  for (const Mutation& mutation : model.graph.mutations) inputs[mutation.input].mutated = true;
  std::vector<TensorSpec> outputs = specs_of(model.graph.outputs);
  ComplexInterface(model.graph).describe(inputs, outputs);
  return interface_of(inputs, std::move(outputs), model.signature);
}

std::string as_text(const UnsupportedOperator& op) {
  std::string text = format("  {}{}{}\n", op.name, op.reason.empty() ? "" : ": ", op.reason);
  for (const std::string& path : op.module_paths) {
    text += format("      in {}\n", path.empty() ? "(top level)" : path);
  }
  return text;
}

[[noreturn]] void report_unsupported(const ImportedModel& model, const Request& request) {
  const Interface interface = interface_before_compiling(model);
  print(request.json
            ? as_json(interface, model.unsupported)
            : format("{}unsupported:\n{}", interface, join(model.unsupported, "", as_text)));
  fail(ErrorKind::NotImplemented, "'{}' cannot be compiled: it uses unsupported operators",
       request.model);
}

void require_method(const Request& request, const std::vector<std::string>& names) {
  if (request.method.empty() || std::ranges::count(names, request.method) > 0) return;
  fail(ErrorKind::Value, "the model has no method '{}'; it has {}", request.method, join(names));
}

/// The Program that would run on that GPU or else on this CPU, or else the best. No code is loaded,
/// so any machine will do.
Explanation explain_best(const Method& method, const std::optional<GpuTarget>& gpu) {
  const auto runs_here = [&](const Program& program) {
    if (!gpu) return program.target.runs_on_host();
    return program.target.is_gpu() && !why_unfit(program.target.gpu(), *gpu);
  };
  const auto best = std::ranges::find_if(method.programs, runs_here);
  return explain(best != method.programs.end() ? *best : method.programs[0], method.signature);
}

void inspect_compiled(const OpenFile& source, const Request& request) {
  refuse_compiler_options(request.model, request.options);
  const WootzFile file = with_progress("checking " + request.model, [&] {
    WootzFile opened = open_compiled(source, request.options);
    opened.verify_weights(thread_count(request.options));
    return opened;
  });
  const std::optional<GpuTarget> gpu = gpu_target_of(device_for(file, request.options));
  std::vector<Method> methods = file.read();
  std::vector<std::string> names;
  for (const Method& method : methods) names.push_back(method.name);
  require_method(request, names);
  if (!request.method.empty()) {
    std::erase_if(methods, [&](const Method& method) { return method.name != request.method; });
  }
  if (request.json) {
    return print(as_json(explain_best(methods[0], gpu), methods[0].name, names, file.targets(gpu)));
  }
  for (const Method& method : methods) {
    print(format("method {}\n{}\n", method.name, explain_best(method, gpu)));
  }
  std::vector<TableRow> rows;
  for (const auto& [name, missing] : file.targets(gpu)) {
    rows.push_back({name, missing.empty() ? "runs here" : "needs " + join(missing)});
  }
  print(format("targets:\n{}file: {}, with {} of weights; all checksums match\n",
               format_table(rows, "<<", "  "), format_bytes(source.size()),
               format_bytes(file.weight_bytes())));
}

Explanation explain_export(const Request& request) {
  const MethodArchive archive = open_archive(kDefaultMethod, request.model);
  const Options& options = request.options;
  try {
    if (!options.target || !options.target->is_gpu() || !options.device.is_host()) {
      return explain(compile_methods({&archive, 1}, options));
    }
    // Code for a GPU can be looked at without one.
    return explain_best(compile_methods({&archive, 1}, {&*options.target, 1}, options)[0], {});
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::NotImplemented || onnx::looks_like_onnx(archive.bytes)) throw;
    const ImportedModel imported = import_pt2(archive.bytes, archive.name);
    if (!imported.unsupported.empty()) report_unsupported(imported, request);
    throw;
  }
}

}  // namespace

void inspect(const Request& request) {
  const OpenFile file(request.model);
  if (is_wootz_file(file.start())) return inspect_compiled(file, request);
  require_method(request, {std::string(kDefaultMethod)});
  const Explanation explanation =
      with_progress("compiling " + request.model, [&] { return explain_export(request); });
  print(request.json ? as_json(explanation) : to_string(explanation));
}

}  // namespace wootz::cli
