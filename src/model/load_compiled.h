// From a .wootz file to a Model, with no compiler.
#pragma once

#include <string>

#include "device/buffer.h"
#include "model/model.h"
#include "model/options.h"
#include "os/open_file.h"

namespace wootz {

/// The Model depends on the file only with the option `mmap`.
Model load_compiled(const OpenFile& file, const Options& options);
/// The Model has a copy of `bytes`. `name` is what errors call them.
Model load_compiled(const Buffer& bytes, const std::string& name, const Options& options);
/// Reads or maps the file, as the options say, and leaves its weights unchecked.
WootzFile open_compiled(const OpenFile& file, const Options& options);
/// Where the file is to run. "auto" gives the CPU if it has no code for the GPU that was found.
Device device_for(const WootzFile& file, const Options& options);
/// Throws if an option needs the compiler, as `load_compiled` does.
void refuse_compiler_options(const std::string& name, const Options& options);

}  // namespace wootz
