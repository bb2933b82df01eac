// Checkpoints of several .safetensors files, as Hugging Face's libraries save them.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "tensor_files/tensor_file.h"

namespace wootz {

/// The index in a checkpoint's folder, or else its only .safetensors file.
std::string find_checkpoint(const std::string& folder);

/// Whether the file starts as JSON text does.
bool looks_like_safetensors_index(const Buffer& file);

class SafetensorsIndex {
 public:
  /// `path` is where `file` came from, beside its shards.
  SafetensorsIndex(const Buffer& file, std::string path);

  /// The paths of the shards, each once.
  std::vector<std::string> shards() const;
  /// Joins the shards that `load` gives, and throws if one lacks a tensor that it should have.
  std::vector<NamedTensor> gather(
      const std::function<std::vector<NamedTensor>(const std::string&)>& load) const;

 private:
  std::string path_;
  std::map<std::string, std::string> shard_of_;  // by the tensor's name
};

}  // namespace wootz
