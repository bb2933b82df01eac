// What only libwootz has.
#include "base/error.h"
#include "capi/loader.h"
#include "model/load_compiled.h"

namespace wootz::capi {
namespace {

void require_compiled(std::span<const std::byte> bytes, const std::string& name) {
  const std::string_view start(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (start.starts_with("PK\3\4") || start.starts_with('\x08')) {
    fail(ErrorKind::NotImplemented,
         "'{}' looks like {} file, and libwootz has no compiler; convert it with `wootz "
         "compile`, or link libwootz_compiler instead",
         name, start.starts_with('P') ? "a .pt2" : "an ONNX");
  }
  if (!is_wootz_file(bytes)) {
    fail(ErrorKind::Value,
         "'{}' is not a .wootz file; `wootz compile` makes one from the output of "
         "torch.export.save, and `wootz inspect` says what this is",
         name);
  }
}

}  // namespace

Model load(const std::string& path, const Options& options) {
  const OpenFile file(path);
  require_compiled(file.start(), path);
  return load_compiled(file, options);
}

Model load(const Buffer& bytes, const std::string& name, const Options& options) {
  require_compiled(bytes.bytes(), name);
  return load_compiled(bytes, name, options);
}

}  // namespace wootz::capi
