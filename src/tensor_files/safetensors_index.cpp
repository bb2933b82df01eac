#include "tensor_files/safetensors_index.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "os/file_error.h"
#include "os/open_file.h"
#include "tensor_files/safetensors.h"
#include "tensor_files/zip_reader.h"

namespace wootz {
namespace {

namespace fs = std::filesystem;

/// Hidden files are left out, such as the "._" twin that macOS gives each file on some disks.
std::vector<std::string> names_in(const std::string& folder, std::string_view suffix) {
  std::error_code error;
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (has_suffix(name, suffix) && !name.starts_with('.')) names.push_back(name);
  }
  if (error) throw FileError("list", folder, error.value());
  std::ranges::sort(names);
  return names;
}

/// As "model-00001-of-00002.safetensors" is, which must not pass for the whole checkpoint.
bool is_one_of_several(std::string_view name) {
  return name.find("-of-0") != std::string_view::npos &&
         name.find("-of-00001") == std::string_view::npos;
}

}  // namespace

std::string find_checkpoint(const std::string& folder) {
  const std::vector<std::string> indexes = names_in(folder, ".safetensors.index.json");
  const std::vector<std::string> names =
      indexes.empty() ? names_in(folder, ".safetensors") : indexes;
  if (names.empty()) {
    fail(ErrorKind::Value, "the folder '{}' has no .safetensors file, and no index of any", folder);
  }
  if (indexes.empty() && std::ranges::any_of(names, is_one_of_several)) {
    fail(ErrorKind::Value, "the folder '{}' has shards ({}), but not their .safetensors.index.json",
         folder, join(names));
  }
  if (names.size() > 1) {
    fail(ErrorKind::Value, "the folder '{}' has several checkpoints ({}); give the path of one",
         folder, join(names));
  }
  return fs::path(folder) / names[0];
}

bool looks_like_safetensors_index(const Buffer& file) {
  const std::string_view text = as_text(file);
  const size_t first = text.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  // The length that starts a .safetensors file may look like a brace, but its high bytes are zero.
  return first != std::string_view::npos && text[first] == '{' &&
         text.substr(0, sizeof(uint64_t)).find('\0') == std::string_view::npos;
}

SafetensorsIndex::SafetensorsIndex(const Buffer& file, std::string path) : path_(std::move(path)) {
  using Json = nlohmann::json;
  const std::string_view text = as_text(file);
  if (text.size() > kLargestSafetensorsHeader || nests_too_deeply(text)) {
    fail(ErrorKind::Value, "'{}' is too large or nests too deeply for a safetensors index", path_);
  }
  Json index;
  try {
    index = Json::parse(text);
  } catch (const Json::exception& error) {
    fail(ErrorKind::Value, "'{}' is not valid JSON: {}", path_, error.what());
  }
  const auto weights = index.find("weight_map");
  if (weights == index.end() || !weights->is_object()) {
    fail(ErrorKind::Value, "'{}' is JSON, but not a safetensors index: it has no \"weight_map\"",
         path_);
  }
  for (const auto& [tensor, value] : weights->items()) {
    const std::string name = value.is_string() ? value.get<std::string>() : "";
    const fs::path shard = fs::path(name).lexically_normal();
    if (name.empty() || name.find('\0') != std::string::npos || shard.is_absolute() ||
        *shard.begin() == "..") {
      fail(ErrorKind::Value, "'{}' puts tensor '{}' in {}, which is no file of its folder", path_,
           tensor, value.dump());
    }
    shard_of_[tensor] = fs::path(path_).parent_path() / shard;
  }
}

std::vector<std::string> SafetensorsIndex::shards() const {
  std::set<std::string> paths;
  for (const auto& [tensor, shard] : shard_of_) paths.insert(shard);
  return {paths.begin(), paths.end()};
}

std::vector<NamedTensor> SafetensorsIndex::gather(
    const std::function<std::vector<NamedTensor>(const std::string&)>& load) const {
  std::vector<NamedTensor> tensors;
  std::set<std::string> found;
  for (const std::string& shard : shards()) {
    for (NamedTensor& entry : load(shard)) {
      const auto listed = shard_of_.find(entry.name);
      if (listed != shard_of_.end() && listed->second != shard) continue;
      if (!found.insert(entry.name).second) {
        fail(ErrorKind::Value,
             "several shards have tensor '{}', and '{}' does not say which counts", entry.name,
             path_);
      }
      tensors.push_back(std::move(entry));
    }
  }
  for (const auto& [tensor, shard] : shard_of_) {
    if (found.contains(tensor)) continue;
    fail(ErrorKind::Value, "'{}' puts tensor '{}' in '{}', which lacks it", path_, tensor, shard);
  }
  return tensors;
}

}  // namespace wootz
