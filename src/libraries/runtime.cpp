// What only libwootz has.
#include "base/error.h"
#include "capi/loader.h"
#include "model/load_compiled.h"

namespace wootz::capi {

Model load(const Buffer& bytes, const std::string& name, const Options& options) {
  const std::string_view start(reinterpret_cast<const char*>(bytes.data()), bytes.size_in_bytes());
  if (start.starts_with("PK\3\4")) {
    fail(ErrorKind::NotImplemented,
         "'{}' looks like a .pt2 file, and libwootz has no compiler; convert it with `wootz "
         "compile`, or link libwootz_compiler instead",
         name);
  }
  if (!is_wootz_file(bytes.bytes())) {
    fail(ErrorKind::Value,
         "'{}' is not a .wootz file; `wootz compile` makes one from the output of "
         "torch.export.save, and `wootz inspect` says what this is",
         name);
  }
  return load_compiled(bytes, name, options);
}

}  // namespace wootz::capi
