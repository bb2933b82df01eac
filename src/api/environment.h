// The WOOTZ_* environment variables. They are read each time that a model is compiled.
#pragma once

#include "compiler/compile.h"
#include "model/options.h"

namespace wootz {

/// Fills in what `options` leaves open. A variable with a bad value is an error that names it.
CompileOptions resolve_options(const Options& options);

}  // namespace wootz
