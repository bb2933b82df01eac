// From a `.pt2` archive to a Model. This is the part of the API that needs the compiler.
#pragma once

#include <filesystem>
#include <string>

#include "api/model.h"
#include "api/options.h"
#include "runtime/buffer.h"

namespace wootz {

struct ImportedModel;

/// The Model does not refer to the file or to the bytes, which may change once it is loaded.
Model load_model(const std::filesystem::path& path, const Options& options = {});
/// `name` is what errors call the archive.
Model load_model(const Buffer& archive, const std::string& name, const Options& options = {});

/// The second half of `load_model`, for callers that look at the imported model first.
Model compile_model(ImportedModel imported, const Options& options);

}  // namespace wootz
