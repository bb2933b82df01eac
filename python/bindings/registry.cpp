// The list of operators, from which the tests make their cases.
#include "aten/registry.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace wootz::python {

void bind_registry(nb::module_& module) {
  using ops::OperatorInfo;
  nb::class_<OperatorInfo>(module, "OperatorInfo", "An operator that Wootz lowers.")
      .def_ro("name", &OperatorInfo::name)
      .def_ro("schema", &OperatorInfo::schema)
      .def_ro("family", &OperatorInfo::family)
      .def_ro("derived_forms", &OperatorInfo::derived_forms)
      .def_ro("samples", &OperatorInfo::samples)
      .def_ro("is_random", &OperatorInfo::is_random);
  module.def("list_operators", &ops::list_operators);
}

}  // namespace wootz::python
