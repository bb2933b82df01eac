#include "cli/json.h"

#include <nlohmann/json.hpp>

namespace wootz::cli {
namespace {

using Json = nlohmann::ordered_json;

/// Names come from the model's file, and need not be UTF-8.
std::string text_of(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

template <class Items, class Convert>
Json array_of(const Items& items, Convert convert) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(convert(item));
  return array;
}

Json size_json(const Sym& size) {
  return size.is_constant() ? Json(size.offset()) : Json(to_string(size));
}

Json spec_json(const TensorSpec& spec) {
  const auto bound = [](int64_t value) {
    return value == INT64_MIN || value == INT64_MAX ? Json() : Json(value);
  };
  Json ranges = Json::object();
  for (const auto& [symbol, range] : symbol_ranges({&spec, 1})) {
    ranges[symbol] = Json::array({bound(range.min), bound(range.max)});
  }
  return {{"name", spec.name},
          {"dtype", to_string(spec.dtype)},
          {"shape", array_of(spec.shape, size_json)},
          {"ranges", ranges},
          {"mutated", spec.mutated}};
}

Json tensor_json(const NamedTensor& entry) {
  return {{"name", entry.name},
          {"dtype", to_string(entry.tensor.dtype())},
          {"shape", entry.tensor.shape()}};
}

Json origin_json(const Origin& origin) {
  return {{"operator", origin.op}, {"module_path", origin.module_path}};
}

Json unsupported_json(const UnsupportedOperator& op) {
  return {{"operator", op.name}, {"reason", op.reason}, {"module_paths", op.module_paths}};
}

Json interface_json(const Interface& interface, std::span<const UnsupportedOperator> unsupported) {
  return {{"inputs", array_of(interface.inputs, spec_json)},
          {"outputs", array_of(interface.outputs, spec_json)},
          {"state", array_of(interface.state, spec_json)},
          {"unsupported", array_of(unsupported, unsupported_json)}};
}

Json kernel_json(const KernelProfile& kernel) {
  return {{"kernel", kernel.name},
          {"seconds", kernel.seconds},
          {"gigaflops_per_second", kernel.gigaflops_per_second()},
          {"gigabytes_per_second", kernel.gigabytes_per_second()},
          {"origins", array_of(kernel.origins, origin_json)}};
}

Json explanation_json(const Explanation& explanation) {
  Json json = interface_json(explanation.interface, {});
  json["launches"] = array_of(explanation.launches, [](const LaunchSummary& launch) {
    return Json{{"kernel", launch.kernel}, {"origins", array_of(launch.origins, origin_json)}};
  });
  json["target"] = to_string(explanation.target);
  json["kernel_count"] = explanation.kernel_count;
  json["code_bytes"] = explanation.code_bytes;
  json["weight_bytes"] = explanation.weight_bytes;
  json["arena_bytes"] = explanation.arena_bytes.hint();
  return json;
}

}  // namespace

std::string outputs_as_json(std::span<const NamedTensor> outputs) {
  return text_of({{"outputs", array_of(outputs, tensor_json)}});
}

std::string as_json(const Measurement& measurement) {
  Json json = {{"inputs", array_of(measurement.inputs, tensor_json)},
               {"device", measurement.device},
               {"target", to_string(measurement.target)},
               {"threads", measurement.threads},
               {"load_seconds", measurement.load_seconds},
               {"first_call_seconds", measurement.first_call_seconds},
               {"calls", measurement.calls},
               {"median_seconds", measurement.median_seconds},
               {"fastest_seconds", measurement.fastest_seconds},
               {"peak_bytes", measurement.peak_bytes}};
  if (measurement.profile) json["profile"] = array_of(measurement.profile->kernels, kernel_json);
  for (const auto& [name, relative, largest] : measurement.errors) {
    json["errors"].push_back({{"name", name}, {"relative", relative}, {"largest", largest}});
  }
  return text_of(json);
}

std::string as_json(const Explanation& explanation) {
  return text_of(explanation_json(explanation));
}

std::string as_json(const Explanation& explanation, const std::string& method,
                    const std::vector<std::string>& methods,
                    std::span<const StoredTarget> targets) {
  Json json = explanation_json(explanation);
  json["method"] = method;
  json["methods"] = methods;
  json["targets"] = array_of(targets, [](const StoredTarget& target) {
    return Json{{"target", target.name}, {"missing", target.missing}};
  });
  return text_of(json);
}

std::string as_json(const SavedFile& file) {
  return text_of({{"path", file.path},
                  {"bytes", file.bytes},
                  {"methods", file.methods},
                  {"targets", file.targets}});
}

std::string as_json(const Interface& interface, std::span<const UnsupportedOperator> unsupported) {
  return text_of(interface_json(interface, unsupported));
}

std::string as_json(std::span<const ops::OperatorInfo> operators) {
  return text_of(array_of(operators, [](const ops::OperatorInfo& op) {
    return Json{{"name", op.name},
                {"family", op.family},
                {"schema", op.schema},
                {"derived_forms", op.derived_forms}};
  }));
}

std::string as_json(std::span<const Device> devices, std::span<const MissingDeviceKind> missing) {
  Json json;
  json["devices"] = array_of(devices, [](const Device& device) {
    return Json{{"device", to_string(device)},
                {"kind", device.kind()},
                {"index", device.index()},
                {"name", device.name()},
                {"memory_bytes", device.recommended_max_memory()}};
  });
  json["missing"] = array_of(missing, [](const MissingDeviceKind& entry) {
    return Json{{"kind", entry.kind}, {"reason", entry.reason}};
  });
  return text_of(json);
}

}  // namespace wootz::cli
