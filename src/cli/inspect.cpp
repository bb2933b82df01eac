#include <utility>

#include "api/explain.h"
#include "api/load.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/progress.h"
#include "formats/mapped_file.h"
#include "import/import.h"

namespace wootz::cli {
namespace {

std::vector<TensorSpec> specs_of(const std::vector<NamedValue>& values) {
  std::vector<TensorSpec> specs;
  for (const auto& [name, value] : values) specs.push_back({name, value->dtype, value->shape});
  return specs;
}

Interface interface_before_compiling(const ImportedModel& model) {
  std::vector<TensorSpec> inputs = specs_of(model.graph.inputs);
  for (const Mutation& mutation : model.graph.mutations) inputs[mutation.input].mutated = true;
  return interface_of(inputs, specs_of(model.graph.outputs), model.signature);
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

}  // namespace

void inspect(const Request& request) {
  const Explanation explanation = with_progress("compiling " + request.model, [&] {
    ImportedModel imported = import_pt2(map_file(request.model), request.model);
    if (!imported.unsupported.empty()) report_unsupported(imported, request);
    return explain(compile_model(std::move(imported), request.options));
  });
  print(request.json ? as_json(explanation) : to_string(explanation));
}

}  // namespace wootz::cli
