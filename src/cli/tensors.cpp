#include "cli/tensors.h"

#include <algorithm>
#include <charconv>
#include <complex>
#include <filesystem>
#include <map>
#include <random>
#include <utility>

#include "api/explain.h"
#include "base/convert.h"
#include "base/error.h"
#include "cli/input_conversion.h"
#include "model/options.h"
#include "tensor_files/tensor_file.h"

namespace wootz::cli {
namespace {

using SymbolValues = std::map<std::string, int64_t>;

std::string describe_input(const TensorSpec& spec) {
  return format("{} ({} {})", spec.name, spec.dtype, spec.shape);
}

bool is_input(std::span<const TensorSpec> specs, const std::string& name) {
  return std::ranges::count(specs, name, &TensorSpec::name) > 0;
}

/// An entry that was left out matters only if it is asked for.
void require_numbers(const TensorFile& file, const std::string& name) {
  const auto found = std::ranges::find(file.left_out, name, &LeftOutEntry::name);
  if (found != file.left_out.end()) throw Error(ErrorKind::Type, found->reason);
}

NamedTensor read_one(const std::string& name, const std::string& path) {
  const TensorFile file = load_tensors(path);
  require_numbers(file, name);
  const std::vector<NamedTensor>& tensors = file.tensors;
  const auto found =
      tensors.size() == 1 ? tensors.begin() : std::ranges::find(tensors, name, &NamedTensor::name);
  if (found == tensors.end()) {
    fail(ErrorKind::Value, "'{}' has no tensor '{}', only [{}]", path, name,
         join(tensors, ", ", [](const NamedTensor& tensor) { return tensor.name; }));
  }
  return {name, found->tensor};
}

/// A file of inputs may hold more, such as labels. One with no input at all is a mistake.
std::vector<NamedTensor> read_all(const std::string& path, std::span<const TensorSpec> specs) {
  TensorFile file = load_tensors(path);
  for (const TensorSpec& spec : specs) require_numbers(file, spec.name);
  if (specs.size() == 1 && file.tensors.size() == 1) file.tensors[0].name = specs[0].name;
  std::vector<NamedTensor> inputs;
  std::vector<std::string> others;
  for (const NamedTensor& entry : file.tensors) {
    if (is_input(specs, entry.name)) {
      inputs.push_back(entry);
    } else {
      others.push_back(entry.name);
    }
  }
  if (inputs.empty()) return file.tensors;
  if (!others.empty()) {
    print_warning(format("the model takes no [{}], which '{}' also holds", join(others), path));
  }
  return inputs;
}

std::vector<NamedTensor> read_argument(const std::string& argument,
                                       std::span<const TensorSpec> specs) {
  const size_t equals = argument.find('=');
  std::error_code ignored;
  if (equals == std::string::npos || std::filesystem::exists(argument, ignored)) {
    return read_all(argument, specs);
  }
  return {read_one(argument.substr(0, equals), argument.substr(equals + 1))};
}

SymbolValues parse_sizes(std::span<const TensorSpec> specs, const std::vector<std::string>& sizes) {
  const std::map<std::string, Range> symbols = symbol_ranges(specs);
  SymbolValues values;
  for (const std::string& size : sizes) {
    const std::string symbol = size.substr(0, size.find('='));
    if (!symbols.contains(symbol)) {
      fail(ErrorKind::Value, "--size {}: the model's dynamic sizes are [{}], in {}", size,
           join(symbols, ", ", [](const auto& entry) { return entry.first; }),
           specs.empty() ? "no input" : join(specs, ", ", describe_input));
    }
    const char* end = size.data() + size.size();
    const auto parsed =
        std::from_chars(std::min(size.data() + symbol.size() + 1, end), end, values[symbol]);
    if (parsed.ec != std::errc() || parsed.ptr != end || values[symbol] < 0) {
      fail(ErrorKind::Value, "--size {}: expected a size, as in {}=8", size, symbol);
    }
  }
  return values;
}

void note_given_sizes(const TensorSpec& spec, const Buffer& input, SymbolValues& values) {
  if (input.shape().size() != spec.shape.size()) return;  // the run reports it
  for (size_t axis = 0; axis < spec.shape.size(); ++axis) {
    if (spec.shape[axis].as_atom())
      values.emplace(to_string(spec.shape[axis]), input.shape()[axis]);
  }
}

Sizes concrete_shape(const TensorSpec& spec, const SymbolValues& values) {
  const auto value_of = [&](const Atom& symbol) -> std::optional<Sym> {
    const auto found = values.find(to_string(Sym::symbol(symbol.id, {}, 0, symbol.name)));
    return found != values.end() ? found->second : symbol.hint;
  };
  Sizes shape;
  for (const Sym& size : spec.shape) shape.push_back(size.substitute(value_of).offset());
  return shape;
}

Buffer made_up_tensor(DType dtype, Sizes shape, std::minstd_rand& random) {
  const Buffer values(DType::Float32, std::move(shape));
  std::uniform_real_distribution<float> uniform;
  std::generate_n(reinterpret_cast<float*>(values.data()), values.num_elements(),
                  [&] { return is_floating(dtype) ? uniform(random) : 1; });
  return values.astype(dtype);
}

}  // namespace

std::vector<Buffer> read_inputs(std::span<const TensorSpec> specs,
                                const std::vector<std::string>& arguments) {
  std::vector<Buffer> inputs(specs.size());
  for (const std::string& argument : arguments) {
    for (const auto& [name, tensor] : read_argument(argument, specs)) {
      const auto spec = std::ranges::find(specs, name, &TensorSpec::name);
      if (spec == specs.end()) {
        fail(ErrorKind::Value, "--input {}: the model has no input '{}'; it takes {}", argument,
             name, specs.empty() ? "none" : join(specs, ", ", describe_input));
      }
      Buffer& input = inputs[spec - specs.begin()];
      if (input.defined()) fail(ErrorKind::Value, "the input '{}' is given twice", name);
      input = converted_for(*spec, tensor);
    }
  }
  return inputs;
}

void require_inputs(std::span<const TensorSpec> specs, std::span<const Buffer> inputs) {
  std::vector<std::string> missing;
  for (size_t i = 0; i < specs.size(); ++i) {
    if (!inputs[i].defined()) missing.push_back(describe_input(specs[i]));
  }
  if (missing.empty()) return;
  fail(ErrorKind::Value, "missing {}; give each input as --input NAME=FILE.npy", join(missing));
}

void make_up_inputs(std::span<const TensorSpec> specs, const std::vector<std::string>& sizes,
                    std::span<Buffer> inputs) {
  SymbolValues values = parse_sizes(specs, sizes);
  for (size_t i = 0; i < specs.size(); ++i) {
    if (inputs[i].defined()) note_given_sizes(specs[i], inputs[i], values);
  }
  std::minstd_rand random;
  for (size_t i = 0; i < specs.size(); ++i) {
    if (inputs[i].defined()) continue;
    inputs[i] = made_up_tensor(specs[i].dtype, concrete_shape(specs[i], values), random);
  }
}

std::vector<NamedTensor> with_names(std::span<const TensorSpec> specs,
                                    std::span<const Buffer> tensors) {
  std::vector<NamedTensor> named;
  for (size_t i = 0; i < specs.size(); ++i) named.push_back({specs[i].name, tensors[i]});
  return named;
}

std::string describe_element(const Buffer& tensor, int64_t index) {
  const DType dtype = tensor.dtype();
  const auto element = [&](auto number, DType as) {
    convert_elements(reinterpret_cast<std::byte*>(&number), as,
                     tensor.data() + index * size_in_bytes(dtype), dtype, 1);
    return number;
  };
  if (is_floating(dtype)) return format("{:.6g}", element(0.0, DType::Float64));
  if (is_signed_integer(dtype)) return format("{}", element(int64_t{0}, DType::Int64));
  if (!is_complex(dtype)) return format("{}", element(uint64_t{0}, DType::UInt64));
  const std::complex<double> number = element(std::complex<double>(), DType::Complex128);
  return format("{:.6g}{:+.6g}j", number.real(), number.imag());
}

std::string describe(const NamedTensor& entry) {
  return format("{}: {} {}", entry.name, entry.tensor.dtype(),
                shape_to_string(entry.tensor.shape()));
}

}  // namespace wootz::cli
