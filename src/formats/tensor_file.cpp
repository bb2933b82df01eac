#include "formats/tensor_file.h"

#include <set>

#include "base/error.h"
#include "formats/mapped_file.h"
#include "formats/max_checkpoint.h"
#include "formats/npy.h"
#include "formats/raw_bytes.h"
#include "formats/safetensors.h"
#include "formats/zip_reader.h"

namespace wootz {
namespace {

constexpr int64_t kLargestFileToRead = int64_t{16} << 20;

/// A copy is immune to later changes of the file, so it is preferred where it costs little.
Buffer contents_of(const std::string& path) {
  const Buffer mapped = map_file(path, MapMode::CopyOnWrite);
  return mapped.num_elements() <= kLargestFileToRead ? host_copy(mapped) : mapped;
}

std::string stem_of(const std::string& path) {
  const std::string name = path.substr(path.rfind('/') + 1);
  return name.substr(0, name.rfind('.'));
}

}  // namespace

std::vector<NamedTensor> load_tensors(const std::string& path) {
  const Buffer file = contents_of(path);
  if (has_npy_magic(file)) return {{stem_of(path), parse_npy(file, path)}};
  if (has_max_magic(file)) return {parse_max_checkpoint(file, path)};
  if (looks_like_safetensors(file)) return parse_safetensors(file, path);
  if (ZipReader::has_magic(file)) return parse_npz(file, path);
  fail(ErrorKind::Value, "'{}' ({} bytes) is not a .npy, .npz, .safetensors or .max file", path,
       file.num_elements());
}

Buffer load_max_buffer(const std::string& path) {
  return parse_max_checkpoint(contents_of(path), path).tensor;
}

void save_tensors(const std::string& path, std::span<const NamedTensor> tensors) {
  std::set<std::string_view> names;
  for (const NamedTensor& entry : tensors) {
    if (names.insert(entry.name).second) continue;
    fail(ErrorKind::Value, "cannot save two tensors named '{}' in '{}'", entry.name, path);
  }
  const auto save = [&](auto write, const auto& contents) {
    AtomicFile file(path);
    write(file, contents);
    file.commit();
  };
  if (path.ends_with(".safetensors")) {
    save(write_safetensors, tensors);
  } else if (path.ends_with(".npz")) {
    save(write_npz, tensors);
  } else if (!path.ends_with(".npy")) {
    fail(ErrorKind::Value, "cannot save '{}': the name must end in .safetensors, .npz or .npy",
         path);
  } else if (tensors.size() == 1) {
    save(write_npy, tensors.front());
  } else {
    fail(ErrorKind::Value, "'{}' can hold one tensor, not {}; use .npz or .safetensors", path,
         tensors.size());
  }
}

}  // namespace wootz
