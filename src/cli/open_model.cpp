#include "api/load.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/progress.h"
#include "formats/mapped_file.h"

namespace wootz::cli {

Model open_model(const Request& request) {
  const Buffer file = map_file(request.model);
  const Progress progress((is_wootz_file(file.bytes()) ? "loading " : "compiling ") +
                          request.model);
  Model model = load_model(file, request.model, request.options);
  if (!request.method.empty()) return model.method(request.method);
  if (model.has_method()) return model;
  fail(ErrorKind::Value, "'{}' has several methods; choose one of {} with --method", request.model,
       join(model.method_names()));
}

}  // namespace wootz::cli
