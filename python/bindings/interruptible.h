#pragma once

#include "bindings.h"
#include "owners.h"
#include "runtime/interrupt.h"

namespace wootz::python {

/// Does long work without the GIL. Signal handlers still run, so Ctrl-C stops it.
template <class Work>
auto interruptible(const Work& work) {
  try {
    const InterruptScope scope([] {
      const nb::gil_scoped_acquire gil;
      return PyErr_CheckSignals() != 0;
    });
    return without_gil(work);
  } catch (const Interrupted&) {
    throw nb::python_error();
  }
}

}  // namespace wootz::python
