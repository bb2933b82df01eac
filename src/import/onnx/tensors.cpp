#include "import/onnx/tensors.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/convert.h"
#include "import/onnx/types.h"
#include "tensor/tensor.h"

namespace wootz::onnx {
namespace {

namespace fs = std::filesystem;
using ops::require;

bool lies_within(const fs::path& file, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
         folder.end();
}

Buffer external_bytes(const StoredTensor& tensor, int64_t needed, ExternalFiles& external) {
  const auto find = [&](Text key) {
    const auto found = std::ranges::find(tensor.external, key, &Entries::value_type::first);
    return found != tensor.external.end() ? found->second : Text();
  };
  const auto number = [&](Text key, int64_t otherwise) {
    const Text text = find(key);
    const auto [end, error] = std::from_chars(text.begin(), text.end(), otherwise);
    require(text.empty() || (error == std::errc() && end == text.end() && otherwise >= 0),
            "its {} is no count of bytes", key);
    return otherwise;
  };
  const Buffer& file = external.open(find("location"));
  const int64_t offset = number("offset", 0);
  const int64_t length = number("length", needed);
  require(offset <= file.size_in_bytes() && length <= file.size_in_bytes() - offset,
          "it takes {} bytes from byte {} of '{}', which has only {}", length, offset,
          find("location"), file.size_in_bytes());
  return file.reinterpret(offset, DType::UInt8, {length});
}

/// The bytes that the typed fields stand for. Each number holds one element, or one packed byte.
Buffer narrowed(const std::vector<uint64_t>& numbers, int size) {
  Buffer bytes(DType::UInt8, {std::ssize(numbers) * size});
  for (size_t i = 0; i < numbers.size(); ++i)
    std::memcpy(bytes.data() + i * size, &numbers[i], size);
  return bytes;
}

Buffer unpacked(const Buffer& packed, ElementType type, const Sizes& shape) {
  Buffer result(type.dtype, shape);
  const std::span<const std::byte> from = packed.bytes();
  const std::span<std::byte> to = result.bytes();
  for (size_t i = 0; i < to.size(); ++i) {
    const size_t bit = i * type.bits;
    const int code = std::to_integer<int>(from[bit / 8] >> (bit % 8)) & ((1 << type.bits) - 1);
    to[i] = static_cast<std::byte>(code > type.highest() ? code - (1 << type.bits) : code);
  }
  return result;
}

}  // namespace

const Buffer& ExternalFiles::open(Text location) {
  require(!model_.empty(), "its data is in the file '{}', so the model must be loaded by its path",
          location);
  const fs::path relative = fs::path(location).lexically_normal();
  require(!location.empty() && location.find('\0') == Text::npos && relative.is_relative() &&
              *relative.begin() != "..",
          "its data is said to be in '{}', which lies outside the model's folder", location);
  if (const auto found = files_.find(relative); found != files_.end()) return found->second.bytes();

  const fs::path folder = fs::absolute(model_).parent_path();
  std::error_code error;
  const fs::path real = fs::canonical(folder / relative, error);
  if (error) {
    fail(ErrorKind::OS, "its data should be in '{}': {}", (folder / relative).string(),
         error.message());
  }
  // In a hub's cache, the model and its data are both links into one other folder.
  require(lies_within(real, fs::canonical(folder)) ||
              real.parent_path() == fs::canonical(model_).parent_path(),
          "its data is in '{}', a link that leads outside the model's folder", location);
  require(fs::is_regular_file(real), "its data is said to be in '{}', which is no file", location);
  return files_.try_emplace(relative, real.string()).first->second.bytes();
}

void ExternalFiles::require_unchanged() const {
  for (const auto& [path, file] : files_) file.require_unchanged();
}

Buffer elements_of(const StoredTensor& tensor, const Buffer& file, ExternalFiles& external) {
  try {
    const ElementType type = type_of(tensor.type);
    require(tensor.shape.size() <= kMaxRank, "it has more than {} axes", kMaxRank);
    const int64_t whole = checked_size_in_bytes(type.dtype, tensor.shape);
    const int64_t needed = type.bits != 0 ? (whole - 1 + 8 / type.bits) / (8 / type.bits) : whole;
    Buffer bytes;
    if (tensor.is_external) {
      bytes = external_bytes(tensor, needed, external);
    } else if (tensor.raw) {
      const auto offset = reinterpret_cast<const std::byte*>(tensor.raw->data()) - file.data();
      bytes = file.reinterpret(offset, DType::UInt8, {std::ssize(*tensor.raw)});
    } else {
      bytes = narrowed(tensor.numbers, size_in_bytes(type.dtype));
    }
    require(bytes.size_in_bytes() == needed, "it has {} bytes, but its shape {} needs {}",
            bytes.size_in_bytes(), shape_to_string(tensor.shape), needed);
    if (type.bits != 0) return unpacked(bytes, type, tensor.shape);
    if (reinterpret_cast<uintptr_t>(bytes.data()) % size_in_bytes(type.dtype) == 0 &&
        type.dtype != DType::Bool)
      return bytes.reinterpret(0, type.dtype, tensor.shape);
    Buffer aligned(type.dtype, tensor.shape);
    convert_elements(aligned.data(), type.dtype, bytes.data(),
                     type.dtype == DType::Bool ? DType::UInt8 : type.dtype, aligned.num_elements());
    return aligned;
  } catch (const Error& error) {
    fail(error.kind(), "the tensor '{}': {}", tensor.name, error.what());
  }
}

}  // namespace wootz::onnx
