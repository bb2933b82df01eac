// The program in a .pt2 file, through to the operators' lowerings. See json_mutator.cpp.
#include "fuzzing.h"
#include "import/import.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace wootz;
  const auto stored = [](const std::string&) { return Buffer::zeros(DType::Float32, {4, 4}); };
  return accept_or_refuse([&] {
    const ImportedModel model = import_json({reinterpret_cast<const char*>(data), size}, stored);
    require_supported(model);
    verify(model.graph);
  });
}
