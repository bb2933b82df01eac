#include "bindings.h"

NB_MODULE(_core, module) {
  using namespace wootz::python;
  module.doc() = "The native part of Wootz. Import its names from `wootz`.";
  module.attr("__version__") = WOOTZ_VERSION;
  translate_errors();
  bind_tensors(module);
  bind_reports(module);
  bind_model(module);
  bind_traced_graph(module);
}
