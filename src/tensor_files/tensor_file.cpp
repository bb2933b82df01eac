#include "tensor_files/tensor_file.h"

#include <filesystem>
#include <set>

#include "base/error.h"
#include "formats/borrowed_file.h"
#include "formats/mapped_file.h"
#include "formats/raw_bytes.h"
#include "tensor_files/max_checkpoint.h"
#include "tensor_files/npy.h"
#include "tensor_files/safetensors.h"
#include "tensor_files/safetensors_index.h"
#include "tensor_files/zip_reader.h"

namespace wootz {
namespace {

/// What `parse` makes of the file's bytes. It copies the tensors out of bytes that are read-only.
template <class Parse>
auto parse_file(const std::string& path, bool mmap, const Parse& parse) {
  if (mmap) return parse(map_file(OpenFile(path), MapMode::CopyOnWrite), path);
  const BorrowedFile file(path);
  require_memory_for(file.bytes().num_elements(), path);
  return unless_changed([&] { return parse(file.bytes(), path); },
                        [&] { file.require_unchanged(); });
}

std::vector<NamedTensor> load_shards(const SafetensorsIndex& index, const std::string& path,
                                     bool mmap) {
  int64_t bytes = 0;
  for (const std::string& shard : index.shards()) bytes += OpenFile(shard).size();
  if (!mmap) require_memory_for(bytes, path);
  const auto parse_shard = [&](const Buffer& file, const std::string& shard) {
    if (looks_like_safetensors(file)) return parse_safetensors(file, shard);
    fail(ErrorKind::Value, "'{}', a shard of '{}', is not a .safetensors file", shard, path);
  };
  return index.gather(
      [&](const std::string& shard) { return parse_file(shard, mmap, parse_shard); });
}

std::string stem_of(const std::string& path) {
  const std::string name = path.substr(path.rfind('/') + 1);
  return name.substr(0, name.rfind('.'));
}

TensorFile parse_tensors(const Buffer& file, const std::string& path, bool mmap) {
  if (has_npy_magic(file)) return {{{stem_of(path), parse_npy(file, path)}}};
  if (has_max_magic(file)) return {{parse_max_checkpoint(file, path)}};
  if (looks_like_safetensors_index(file) || has_suffix(path, ".json")) {
    return {load_shards({file, path}, path, mmap)};
  }
  if (looks_like_safetensors(file)) return {parse_safetensors(file, path)};
  if (ZipReader::has_magic(file)) return parse_npz(file, path);
  fail(ErrorKind::Value, "'{}' ({} bytes) is not a .npy, .npz, .safetensors or .max file", path,
       file.num_elements());
}

}  // namespace

TensorFile load_tensors(const std::string& path, bool mmap) {
  std::error_code ignored;
  return parse_file(
      std::filesystem::is_directory(path, ignored) ? find_checkpoint(path) : path, mmap,
      [&](const Buffer& file, const std::string& name) { return parse_tensors(file, name, mmap); });
}

Buffer load_max_buffer(const std::string& path) {
  return parse_file(path, /*mmap=*/false, parse_max_checkpoint).tensor;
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
  if (has_suffix(path, ".safetensors")) {
    save(write_safetensors, tensors);
  } else if (has_suffix(path, ".npz")) {
    save(write_npz, tensors);
  } else if (!has_suffix(path, ".npy")) {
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
