// Work without the GIL, during which signal handlers still run, so that Ctrl-C stops it.
#pragma once

#include <chrono>
#include <exception>

#include "bindings.h"
#include "os/interrupt.h"
#include "os/threads.h"
#include "owners.h"

namespace wootz::python {

/// What a handler raises is raised here, whichever error the work then ends with.
template <class Work>
auto with_signal_handlers(std::chrono::milliseconds pause, const Work& work) {
  std::exception_ptr raised;
  const auto run_handlers = [&raised] {
    if (!is_main_thread()) return false;  // Only the main thread has any.
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) raised = std::make_exception_ptr(nb::python_error());
    return raised != nullptr;
  };
  try {
    const InterruptScope scope(run_handlers, pause);
    return without_gil(work);
  } catch (...) {
    if (raised != nullptr) std::rethrow_exception(raised);
    throw;
  }
}

/// For compiling, loading and saving, which may also use up the last of the memory.
template <class Work>
auto interruptible(const Work& work) {
  claim_thread_locals();
  return with_signal_handlers(std::chrono::milliseconds(50), work);
}

/// For running kernels. They pause less often, since a busy thread keeps the GIL for milliseconds.
template <class Work>
auto interruptible_call(const Work& work) {
  return with_signal_handlers(std::chrono::milliseconds(250), work);
}

}  // namespace wootz::python
