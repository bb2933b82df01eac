#include "tensor_files/max_checkpoint.h"

#include "formats/raw_bytes.h"
#include "tensor_files/zip_reader.h"

namespace wootz {
namespace {

constexpr std::string_view kMagic = "\x93\xF0\x9F\x94\xA5++\x93";

DType dtype_of(int code, const std::string& name) {
  switch (code) {
    case 1: return DType::Bool;
    case 64: return DType::Float4E2M1FN;
    case 73: return DType::Float8E8M0FNU;
    case 75: return DType::Float8E4M3FN;
    case 76: return DType::Float8E4M3FNUZ;
    case 77: return DType::Float8E5M2;
    case 78: return DType::Float8E5M2FNUZ;
    case 79: return DType::Float16;
    case 80: return DType::BFloat16;
    case 81: return DType::Float32;
    case 82: return DType::Float64;
    case 134: return DType::UInt8;
    case 135: return DType::Int8;
    case 136: return DType::UInt16;
    case 137: return DType::Int16;
    case 138: return DType::UInt32;
    case 139: return DType::Int32;
    case 140: return DType::UInt64;
    case 141: return DType::Int64;
    default: fail(ErrorKind::Value, "'{}' has the unknown dtype code {}", name, code);
  }
}

}  // namespace

bool has_max_magic(const Buffer& file) { return as_text(file).starts_with(kMagic); }

NamedTensor parse_max_checkpoint(const Buffer& file, const std::string& name) {
  if (!has_max_magic(file)) fail(ErrorKind::Value, "'{}' is not a MAX checkpoint file", name);
  FieldReader reader(file, name);
  reader.text(kMagic.size());
  const auto major = reader.integer<uint32_t>();
  const auto minor = reader.integer<uint32_t>();
  if (major > 0) {
    fail(ErrorKind::Value, "'{}' has MAX checkpoint version {}.{}, and only version 0 is known",
         name, major, minor);
  }
  const auto metadata_bytes = reader.integer<uint64_t>();
  const uint64_t metadata_start = reader.position();
  const std::string key(reader.text(reader.integer<uint32_t>()));
  const DType dtype = dtype_of(reader.integer<uint8_t>(), name);
  Sizes shape(reader.integer<uint8_t>());
  for (int64_t& size : shape) size = reader.integer<uint32_t>();
  const auto offset = reader.integer<uint64_t>();
  if (reader.position() - metadata_start != metadata_bytes) {
    fail(ErrorKind::Value, "'{}' holds several tensors or damaged metadata; one can be read", name);
  }
  if (offset < reader.position()) fail(ErrorKind::Value, "'{}' has data inside its header", name);

  // Early releases numbered the floats differently, which only the length of the data gives away.
  const Buffer tensor = reader.tensor_at(offset, dtype, shape);
  const int64_t data_bytes = file.num_elements() - static_cast<int64_t>(offset);
  if (data_bytes != tensor.size_in_bytes()) {
    fail(ErrorKind::Value, "'{}' has {} bytes of data, but {} of shape {} takes {}", name,
         data_bytes, dtype, shape_to_string(shape), tensor.size_in_bytes());
  }
  return {key, tensor};
}

}  // namespace wootz
