#include "api/load.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/progress.h"
#include "os/open_file.h"

namespace wootz::cli {

Model open_model(const Request& request) {
  const bool is_compiled = is_wootz_file(OpenFile(request.model).start());
  const Progress progress((is_compiled ? "loading " : "compiling ") + request.model);
  Model model = load_model(request.model, request.options);
  if (!request.method.empty()) return model.method(request.method);
  if (model.has_method()) return model;
  fail(ErrorKind::Value, "'{}' has several methods; choose one of {} with --method", request.model,
       join(model.method_names()));
}

}  // namespace wootz::cli
