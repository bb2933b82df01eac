// The WOOTZ_* environment variables. They are read each time that a model is compiled.
#pragma once

#include "compiler/compile.h"
#include "model/options.h"

namespace wootz {

/// Fills in what `options` leaves open. A variable with a bad value is an error that names it.
CompileOptions resolve_options(const Options& options);
/// Where code for `target` is to run. Throws if it cannot.
Device resolve_device(const Options& options, const Target& target);

}  // namespace wootz
