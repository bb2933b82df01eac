#pragma once

#include <string>

#include "model/model.h"
#include "model/options.h"

namespace wootz::capi {

/// The one thing in which the two libraries' C APIs differ. Each defines these in src/libraries.
Model load(const std::string& path, const Options& options);
Model load(const Buffer& bytes, const std::string& name, const Options& options);

}  // namespace wootz::capi
