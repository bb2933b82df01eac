#include "api/load.h"
#include "api/text.h"
#include "aten/registry.h"
#include "base/format.h"
#include "cli/commands.h"
#include "cli/json.h"

namespace wootz::cli {

void list_ops(const Request& request) {
  if (request.onnx) {
    const std::vector<std::string> names = onnx::list_operators();
    return print(request.json ? format("[\"{}\"]\n", join(names, "\", \""))
                              : join(names, "\n") + "\n");
  }
  const std::vector<ops::OperatorInfo> operators = ops::list_operators();
  if (request.json) return print(as_json(operators));
  std::vector<TableRow> rows;
  for (const ops::OperatorInfo& op : operators) {
    rows.push_back(
        {op.name, op.family, op.derived_forms.empty() ? "" : "also " + join(op.derived_forms)});
  }
  print(format_table(rows, "<<<"));
}

}  // namespace wootz::cli
