// The read-only records that a Model gives about itself.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "api/explain.h"
#include "api/profile.h"
#include "bindings.h"

namespace wootz::python {
namespace {

nb::tuple shape_of(const TensorSpec& spec) {
  nb::list sizes;
  for (const Sym& size : spec.shape) {
    sizes.append(size.is_constant() ? nb::cast(size.offset()) : nb::cast(to_string(size)));
  }
  return nb::tuple(sizes);
}

nb::dict ranges_of(const TensorSpec& spec) {
  const auto bound = [](int64_t value) -> nb::object {
    if (value == INT64_MIN || value == INT64_MAX) return nb::none();
    return nb::int_(value);
  };
  nb::dict ranges;
  for (const auto& [symbol, range] : symbol_ranges({&spec, 1})) {
    ranges[symbol.c_str()] = nb::make_tuple(bound(range.min), bound(range.max));
  }
  return ranges;
}

template <std::string Origin::* Field>
std::vector<std::string> distinct(const KernelProfile& kernel) {
  std::vector<std::string> values;
  for (const Origin& origin : kernel.origins) {
    if (std::ranges::count(values, origin.*Field) == 0) values.push_back(origin.*Field);
  }
  return values;
}

}  // namespace

void bind_reports(nb::module_& module) {
  nb::class_<TensorSpec>(module, "TensorInfo", "One input or output of a model.")
      .def_ro("name", &TensorSpec::name, "The argument's name, or the output's.")
      .def_ro("dtype", &TensorSpec::dtype, "The type of its elements.")
      .def_prop_ro(
          "shape", shape_of,
          "An int for each fixed size, and text such as 'batch' or '2*s0 + 1' for the rest.")
      .def_prop_ro("ranges", ranges_of,
                   "The least and greatest value of each symbol in the shape; None is no limit.")
      .def_ro("mutated", &TensorSpec::mutated, "Whether the model writes to this input.")
      .def("__repr__", [](const TensorSpec& spec) {
        return format("TensorInfo({}: {} {})", spec.name, spec.dtype, spec.shape);
      });

  nb::class_<KernelProfile>(module, "KernelProfile", "The cost of one launch of a kernel.")
      .def_ro("name", &KernelProfile::name, "The kernel's name, as in `Model.explain`.")
      .def_prop_ro("operators", distinct<&Origin::op>, "The operators that are fused into it.")
      .def_prop_ro("module_paths", distinct<&Origin::module_path>,
                   "The modules that those came from; '' is the top level.")
      .def_ro("shapes", &KernelProfile::shapes, "The shapes that it works on, as text.")
      .def_ro("seconds", &KernelProfile::seconds, "Its median time.")
      .def_ro("tasks", &KernelProfile::tasks, "The parts that a CPU's threads divide; 0 on a GPU.")
      .def_ro("grain", &KernelProfile::grain, "The fewest tasks that are worth a thread.")
      .def_prop_ro("gigaflops_per_second", &KernelProfile::gigaflops_per_second,
                   "Its rate of arithmetic.")
      .def_prop_ro("gigabytes_per_second", &KernelProfile::gigabytes_per_second,
                   "The rate at which it reads its operands and writes its results.")
      .def("__repr__", [](const KernelProfile& kernel) {
        return format("KernelProfile({}: {:.3g} s)", kernel.name, kernel.seconds);
      });

  nb::class_<Profile>(module, "Profile", "Where the time of a call goes. It prints as a table.")
      .def_ro("kernels", &Profile::kernels, "Each launch, in the order in which they ran.")
      .def_prop_ro("seconds", &Profile::seconds, "The time of all launches together.")
      .def("__repr__", [](const Profile& profile) { return to_string(profile); });
}

}  // namespace wootz::python
