#include "tensor_files/safetensors.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <tuple>

#include "formats/raw_bytes.h"
#include "tensor_files/zip_reader.h"

namespace wootz {
namespace {

using Json = nlohmann::json;

constexpr int kDeepestNesting = 16;  // A valid header needs three levels.
constexpr std::string_view kMetadataKey = "__metadata__";

/// In the order of DType. The format has no complex128.
constexpr std::array<std::string_view, kDTypeCount> kDTypeNames = {
    "BOOL", "I8",      "I16",         "I32",     "I64",         "U8",      "U16",
    "U32",  "U64",     "F16",         "BF16",    "F32",         "F64",     "C64",
    "",     "F8_E4M3", "F8_E4M3FNUZ", "F8_E5M2", "F8_E5M2FNUZ", "F8_E8M0", "F4"};

struct Entry {
  std::string name;
  DType dtype;
  Sizes shape;
  Sizes offsets;  // the beginning and the end, counted from the end of the header
};

Entry parse_entry(const std::string& key, const Json& fields, const std::string& name) {
  const auto require = [&](bool condition, std::string_view field) {
    if (!condition) fail(ErrorKind::Value, "'{}': tensor '{}' has no valid {}", name, key, field);
  };
  const auto sizes = [&](const char* field) {
    const auto is_size = [](const Json& x) {
      return x.is_number_unsigned() && x.get<int64_t>() >= 0;
    };
    const auto found = fields.find(field);
    require(found != fields.end() && found->is_array() &&
                std::all_of(found->begin(), found->end(), is_size),
            field);
    return found->get<Sizes>();
  };
  const auto dtype = fields.find("dtype");
  require(dtype != fields.end() && dtype->is_string(), "dtype");
  const auto& dtype_name = dtype->get_ref<const std::string&>();
  const auto* known = std::ranges::find(kDTypeNames, dtype_name);
  if (known == kDTypeNames.end() || dtype_name.empty()) {
    fail(ErrorKind::Type, "'{}': tensor '{}' has the unknown dtype '{}'", name, key, dtype_name);
  }
  Entry entry{key, static_cast<DType>(known - kDTypeNames.begin()), sizes("shape"),
              sizes("data_offsets")};
  require(entry.offsets.size() == 2, "data_offsets");
  return entry;
}

}  // namespace

bool nests_too_deeply(std::string_view json) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < json.size() && depth <= kDeepestNesting; ++i) {
    const char c = json[i];
    if (c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (!in_string) depth += (c == '[' || c == '{') - (c == ']' || c == '}');
  }
  return depth > kDeepestNesting;
}

bool looks_like_safetensors(const Buffer& file) {
  const std::string_view text = as_text(file);
  return text.size() > sizeof(uint64_t) && text[sizeof(uint64_t)] == '{';
}

std::vector<NamedTensor> parse_safetensors(const Buffer& file, const std::string& name) {
  FieldReader reader(file, name);
  const auto length = reader.integer<uint64_t>();
  if (length > kLargestSafetensorsHeader) {
    fail(ErrorKind::Value, "'{}' claims a safetensors header of {} bytes, and the most is {}", name,
         length, kLargestSafetensorsHeader);
  }
  const std::string_view text = reader.text(length);
  if (nests_too_deeply(text)) {
    fail(ErrorKind::Value, "'{}' has a header that nests more than {} levels deep", name,
         kDeepestNesting);
  }
  const Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) fail(ErrorKind::Value, "'{}' has a header that is not valid JSON", name);
  std::vector<Entry> entries;
  for (const auto& [key, fields] : header.items()) {
    if (key != kMetadataKey) entries.push_back(parse_entry(key, fields, name));
  }
  std::ranges::sort(entries, {}, [](const Entry& e) { return std::tie(e.offsets, e.name); });

  std::vector<NamedTensor> tensors;
  int64_t end = 0;
  for (const auto& [key, dtype, shape, offsets] : entries) {
    Buffer tensor = reader.tensor_at(reader.position() + offsets[0], dtype, shape);
    if (offsets[1] - offsets[0] != tensor.size_in_bytes()) {
      fail(ErrorKind::Value, "'{}': tensor '{}' has {} bytes, but {} of shape {} takes {}", name,
           key, offsets[1] - offsets[0], dtype, shape_to_string(shape), tensor.size_in_bytes());
    }
    if (offsets[0] < end) fail(ErrorKind::Value, "'{}': tensor '{}' overlaps another", name, key);
    end = offsets[1];
    tensors.push_back({key, std::move(tensor)});
  }
  return tensors;
}

void write_safetensors(AtomicFile& file, std::span<const NamedTensor> entries) {
  // The format allows no padding, but with the widest dtypes first every tensor is aligned.
  std::vector<NamedTensor> sorted(entries.begin(), entries.end());
  std::ranges::sort(sorted, {}, [](const NamedTensor& entry) {
    return std::pair(-size_in_bytes(entry.tensor.dtype()), std::string_view(entry.name));
  });
  Json header = Json::object();
  int64_t offset = 0;
  for (const auto& [name, tensor] : sorted) {
    const std::string_view dtype = kDTypeNames[static_cast<size_t>(tensor.dtype())];
    if (dtype.empty()) {
      fail(ErrorKind::Type, "cannot save '{}': safetensors has no {}; use .npz", name,
           tensor.dtype());
    }
    if (name == kMetadataKey) fail(ErrorKind::Value, "safetensors reserves the name '{}'", name);
    if (tensor.num_elements() * size_in_bits(tensor.dtype()) % 8 != 0) {
      fail(ErrorKind::Value, "cannot save '{}': safetensors needs an even number of {} elements",
           name, tensor.dtype());
    }
    const int64_t end = offset + tensor.size_in_bytes();
    header[name] = {{"dtype", dtype}, {"shape", tensor.shape()}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.append(-(sizeof(uint64_t) + text.size()) % 64, ' ');
  std::string length;
  append_integers(length, uint64_t{text.size()});
  file.write(length + text);
  for (const NamedTensor& entry : sorted) file.write(as_host_bytes(entry.tensor).bytes());
}

}  // namespace wootz
