// Lets the library link until the importer and the pipeline are in it. Delete it once they are.
#include "base/error.h"
#include "compiler/compile.h"
#include "import/import.h"

namespace wootz {

[[gnu::weak]] ImportedModel import_pt2(const Buffer&, const std::string&) {
  fail(ErrorKind::NotImplemented, "this build has no importer");
}

[[gnu::weak]] void require_supported(const ImportedModel&) {}

[[gnu::weak]] Program compile(Graph, const CompileOptions&) {
  fail(ErrorKind::NotImplemented, "this build has no compiler");
}

}  // namespace wootz
