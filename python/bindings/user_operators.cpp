// What `wootz.register_op` is made of.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <wootz/wootz.h>

#include "base/error.h"
#include "bindings.h"
#include "conversions.h"
#include "execute/host_call.h"
#include "execute/operator_schema.h"
#include "formats/raw_bytes.h"
#include "owners.h"
#include "tensors.h"

namespace wootz::python {
namespace {

using namespace nb::literals;

void register_c_function(const OperatorSchema& schema, uintptr_t address, nb::handle keep_alive) {
  const auto release = [](void* owner) { delete static_cast<std::shared_ptr<void>*>(owner); };
  // The function gets that owner as its context, which is of no use to it.
  if (wootz_register_op(schema.text.c_str(), reinterpret_cast<wootz_op>(address),
                        new std::shared_ptr<void>(owner_of(keep_alive)), release) != WOOTZ_OK) {
    throw Error(ErrorKind::Runtime, wootz_last_error());
  }
}

/// `device` is that of a shader, which `function` launches.
void register_python_function(const OperatorSchema& schema, nb::handle function,
                              nb::handle device) {
  const auto call = [owner = owner_of(function)](std::span<const Buffer> arguments,
                                                 std::span<const Buffer> results) {
    const nb::gil_scoped_acquire gil;
    nb::handle(static_cast<PyObject*>(owner.get()))(std::vector(arguments.begin(), arguments.end()),
                                                    std::vector(results.begin(), results.end()));
  };
  const auto callee = [call](std::span<const Buffer> arguments, std::span<const Buffer> results) {
    if (!results.empty() && !results[0].in_host_memory()) {
      call(arguments, results);
      return HostCallWait();
    }
    // Python may keep whatever it is given, so it gets copies and not the arena.
    std::vector<Buffer> copies;
    for (const Buffer& argument : arguments) copies.push_back(host_copy(argument));
    std::vector<Buffer> answers;
    for (const Buffer& result : results) answers.emplace_back(result.dtype(), result.shape());
    call(copies, answers);
    for (size_t i = 0; i < results.size(); ++i) {
      results[i].inplace_copy_from(answers[i]);
      results[i].synchronize();
    }
    return HostCallWait();
  };
  register_operator(schema, callee,
                    device.is_none() ? std::nullopt : std::optional(to_device(device)));
}

}  // namespace

void bind_user_operators(nb::module_& module) {
  nb::class_<OperatorSchema>(module, "OperatorSchema", "The schema of a user's operator.")
      .def(
          "__init__",
          [](OperatorSchema* self, const std::string& text) {
            new (self) OperatorSchema(OperatorSchema::parse(text));
          },
          "text"_a)
      .def_ro("name", &OperatorSchema::name)
      .def_ro("parameter_types", &OperatorSchema::parameter_types)
      .def("register_c_function", register_c_function, "address"_a, "keep_alive"_a.none())
      .def("register_python_function", register_python_function, "function"_a,
           "device"_a.none() = nb::none());
  module.def(
      "as_buffer",
      [](nb::handle tensor, const std::string& what) { return to_tensor(tensor, what).buffer; },
      "tensor"_a.none(), "what"_a);
}

}  // namespace wootz::python
