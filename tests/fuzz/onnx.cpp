// A whole ONNX file: its wire format, its tensors and the lowering of its nodes.
#include "fuzzing.h"
#include "import/onnx/import.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace wootz;
  return accept_or_refuse([&] {
    onnx::ExternalFiles none("");
    verify(onnx::import_model(file_of(data, size), "file", none).graph);
  });
}
