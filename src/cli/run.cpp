#include "api/load.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/progress.h"
#include "cli/tensors.h"

namespace wootz::cli {

void run(const Request& request) {
  Model model = with_progress("compiling " + request.model,
                              [&] { return load_model(request.model, request.options); });
  const std::vector<Buffer> inputs = read_inputs(model.inputs(), request.inputs);
  require_inputs(model.inputs(), inputs);
  std::vector<Buffer> results(model.outputs().size());
  with_progress("running " + request.model, [&] { model.run(inputs, results); });

  const std::vector<NamedTensor> outputs = with_names(model.outputs(), results);
  if (!request.output.empty()) save_tensors(request.output, outputs);
  if (request.json) return print(outputs_as_json(outputs));
  for (const NamedTensor& output : outputs) print(describe(output) + "\n");
}

}  // namespace wootz::cli
