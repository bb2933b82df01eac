#include "api/load.h"

#include <utility>

#include "api/environment.h"
#include "compiler/compile.h"
#include "formats/mapped_file.h"
#include "import/import.h"
#include "runtime/stream.h"

namespace wootz {

Model load_model(const std::filesystem::path& path, const Options& options) {
  return load_model(map_file(path), path.string(), options);
}

Model load_model(const Buffer& archive, const std::string& name, const Options& options) {
  // The importer reads the copies that it makes at once, so they must not be queued.
  const StreamScope synchronous(Device::cpu().default_stream());
  return compile_model(import_pt2(archive, name), options);
}

Model compile_model(ImportedModel imported, const Options& options) {
  const StreamScope synchronous(Device::cpu().default_stream());
  require_supported(imported);
  const CompileOptions resolved = resolve_options(options);
  require_host_support(resolved.target);
  return {compile(std::move(imported.graph), resolved), std::move(imported.signature),
          resolved.threads};
}

}  // namespace wootz
