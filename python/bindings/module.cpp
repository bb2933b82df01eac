#include "bindings.h"
#include "os/threads.h"

NB_MODULE(_core, module) {
  using namespace wootz::python;
  module.doc() = "The native part of Wootz. Import its names from `wootz`.";
  module.attr("__version__") = WOOTZ_VERSION;
  // A Buffer that outlives the interpreter keeps its owner, which is no leak worth a warning.
  nb::set_leak_warnings(false);
  wootz::claim_thread_locals();
  translate_errors();
  bind_devices(module);
  bind_buffer(module);
  bind_shared_memory(module);
  bind_files(module);
  bind_shaders(module);
  bind_profiler(module);
  bind_operators(module);
  bind_reports(module);
  bind_model(module);
  bind_registry(module);
  bind_onnx(module);
  bind_text(module);
  bind_traced_graph(module);
  bind_torch_storages(module);
  bind_referents(module);
  bind_user_operators(module);
}
