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
  return load_compiled(bytes, name, options);
}

}  // namespace wootz::capi
