// Given one tensor as the example of several inputs, `torch.export` reads them all from one, and
// its graph does not say so. The example inputs that the file keeps do.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "device/buffer.h"
#include "import/pt2/exported_program.h"

namespace wootz::pt2 {

/// Positions among the graph's inputs.
struct RepeatedExample {
  size_t ignored = 0;
  size_t read = 0;
};

/// `load_examples` gives the `torch.save` file of the example inputs, or an undefined Buffer. It is
/// called only if the graph ignores an input. The pickle is scanned, not run.
std::vector<RepeatedExample> find_repeated_examples(const ExportedProgram& program,
                                                    const std::function<Buffer()>& load_examples);

}  // namespace wootz::pt2
