#include <algorithm>

#include "base/format.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/progress.h"
#include "cli/tensors.h"

namespace wootz::cli {
namespace {

constexpr int64_t kValuesShown = 8;

/// The first elements in row-major order, enough to see that an answer is plausible.
std::string first_values(const Buffer& tensor) {
  const int64_t count = std::min(tensor.num_elements(), kValuesShown);
  const Buffer values = tensor.is_contiguous() ? tensor : tensor.copy();
  std::vector<std::string> words;
  for (int64_t i = 0; i < count; ++i) words.push_back(describe_element(values, i));
  if (count < tensor.num_elements()) words.emplace_back("...");
  return join(words);
}

}  // namespace

void run(const Request& request) {
  Model model = open_model(request);
  const std::vector<Buffer> inputs = read_inputs(model.inputs(), request.inputs);
  require_inputs(model.inputs(), inputs);
  std::vector<Buffer> results(model.outputs().size());
  with_progress("running " + request.model, [&] { model.run(inputs, results); });

  const std::vector<NamedTensor> outputs = with_names(model.outputs(), results);
  if (!request.output.empty()) save_tensors(request.output, outputs);
  if (request.json) return print(outputs_as_json(outputs));
  for (const NamedTensor& output : outputs) {
    print(format("{} = [{}]\n", describe(output), first_values(output.tensor)));
  }
}

}  // namespace wootz::cli
