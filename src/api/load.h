// From a `.pt2` archive to a Model. This is the part of the API that needs the compiler.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "model/model.h"
#include "model/options.h"
#include "runtime/buffer.h"

namespace wootz {

struct ImportedModel;

/// Takes a `.pt2` or a `.wootz` file. Only the second is mapped for as long as the Model lives.
Model load_model(const std::filesystem::path& path, const Options& options = {});
/// `name` is what errors call the bytes.
Model load_model(const Buffer& bytes, const std::string& name, const Options& options = {});

/// The second half of loading a `.pt2` file, for callers that look at the imported model first.
Model compile_model(ImportedModel imported, const Options& options);

struct MethodArchive {
  std::string method;
  Buffer bytes;
  std::string name;  // what errors call it
};

/// The methods share equal weights, and the buffers of one name that any of them mutates.
Model compile_methods(std::span<const MethodArchive> archives, const Options& options);
/// The same for a file, and for CPUs and GPUs that need not be here. With no `targets` it takes a
/// set that runs on any CPU of this architecture, and on GPUs like the device of the options.
std::vector<Method> compile_methods(std::span<const MethodArchive> archives,
                                    std::span<const Target> targets, const Options& options);

}  // namespace wootz
