// A whole .pt2 file: the zip archive, its tensors and its program. The checksums of stored entries
// are checked elsewhere, so mutations reach what is in them.
#include "fuzzing.h"
#include "import/import.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace wootz;
  return accept_or_refuse([&] {
    const ImportedModel model = import_pt2(file_of(data, size), "file");
    require_supported(model);
    verify(model.graph);
  });
}
