// What libwootz_compiler has in the place of runtime.cpp.
#include "api/load.h"
#include "capi/loader.h"

namespace wootz::capi {

Model load(const std::string& path, const Options& options) { return load_model(path, options); }

Model load(const Buffer& bytes, const std::string& name, const Options& options) {
  return load_model(bytes, name, options);
}

}  // namespace wootz::capi
