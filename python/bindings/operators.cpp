// What is behind `wootz.ops`.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "api/operator_call.h"
#include "capsules.h"
#include "conversions.h"
#include "device/stream.h"
#include "interruptible.h"
#include "literals.h"
#include "owners.h"
#include "tensors.h"
#include "torch_tensors.h"

namespace wootz::python {
namespace {

bool is_sequence(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

/// Whether it is or holds another library's tensor, which knows nothing of streams.
bool has_foreign_tensor(nb::handle object) {
  if (!is_sequence(object)) return !nb::isinstance<Buffer>(object) && speaks_dlpack(object);
  for (const nb::handle item : object) {
    if (has_foreign_tensor(item)) return true;
  }
  return false;
}

CallArgument to_argument(nb::handle object, const std::string& name, bool may_be_list) {
  if (nb::isinstance<Buffer>(object)) return {to_buffer(object, name)};
  if (is_sequence(object) && may_be_list) {
    CallArgument::List items;
    for (const nb::object& item : to_items(object, name))
      items.push_back(to_argument(item, name, false));
    return {std::move(items)};
  }
  if (const std::optional<Literal> literal = literal_from_python(object)) {
    return std::visit([](const auto& value) { return CallArgument{value}; }, *literal);
  }
  if (DType dtype{}; nb::try_cast(object, dtype, /*convert=*/false)) return {dtype};
  if (std::optional<SharedTensor> tensor = share_tensor(object)) return {std::move(tensor->buffer)};
  reject_type(format("an argument of {}", name),
              "a tensor, a 64-bit number, a string, a DType or a list", object);
}

Buffer to_destination(nb::handle object) {
  auto [buffer, is_copy] = to_tensor(object, "out");
  if (is_copy) fail(ErrorKind::Value, "out is unaligned, byte-swapped or lazily negated");
  announce_write(buffer);
  return std::move(buffer);
}

nb::object call(const std::string& name, const nb::tuple& args, const nb::dict& kwargs,
                nb::handle out) {
  OperatorCall request{.name = name};
  for (const nb::handle argument : args)
    request.positional.push_back(to_argument(argument, name, true));
  for (const auto& [key, value] : kwargs) {
    request.keywords.emplace_back(to_text(key, "a keyword"), to_argument(value, name, true));
  }
  if (is_sequence(out)) {
    for (const nb::object& item : to_items(out, "out")) request.out.push_back(to_destination(item));
  } else if (!out.is_none()) {
    request.out.push_back(to_destination(out));
  }
  const bool in_place = is_in_place(name) && args.size() > 0;
  if (in_place && std::holds_alternative<Buffer>(request.positional[0].value)) {
    request.positional[0].value = to_destination(args[0]);
  }

  OperatorResults results = interruptible_call([&] { return call_operator(request); });
  announce_writes(results.mutated);
  if (!results.device.is_host() && has_foreign_tensor(nb::make_tuple(args, kwargs.values(), out))) {
    without_gil([&] { Stream::current(results.device).synchronize(); });
  }
  if (in_place) return args[0];
  if (!request.out.empty()) return nb::borrow(out);
  if (results.is_list) return nb::cast(std::move(results.values));
  if (results.values.empty()) return nb::none();
  if (results.values.size() == 1) return nb::cast(std::move(results.values[0]));
  return nb::tuple(nb::cast(std::move(results.values)));
}

/// `varying_axes` is for the first arguments, which are tensors.
std::vector<Buffer> call_sparse(const std::string& name, const nb::tuple& args,
                                const std::vector<int>& varying_axes) {
  OperatorCall request{.name = "sparse." + name, .is_sparse = true};
  for (const nb::handle argument : args)
    request.positional.push_back(to_argument(argument, request.name, true));
  for (size_t i = 0; i < varying_axes.size(); ++i) {
    CallArgument& argument = request.positional.at(i);
    WOOTZ_ASSERT(varying_axes[i] < std::get<Buffer>(argument.value).rank());
    argument.varying_axis = varying_axes[i];
  }
  return interruptible_call([&] { return call_operator(request); }).values;
}

nb::object of_kind(Buffer buffer, TensorKind kind) {
  if (kind != TensorKind::Buffer) without_gil([&] { buffer.synchronize(); });
  return tensor_to_python(std::move(buffer), kind);
}

}  // namespace

void bind_operators(nb::module_& module) {
  using namespace nb::literals;
  module.def("call_operator", call, "name"_a, "args"_a, "kwargs"_a, "out"_a.none());
  module.def("call_sparse_operator", call_sparse, "name"_a, "args"_a, "varying_axes"_a);
  nb::enum_<TensorKind>(module, "TensorKind")
      .value("numpy", TensorKind::NumPy)
      .value("torch", TensorKind::Torch)
      .value("buffer", TensorKind::Buffer);
  module.def("of_kind", of_kind, "buffer"_a, "kind"_a);
  module.def("operator_names", operator_names);
}

}  // namespace wootz::python
