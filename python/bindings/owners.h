// Python's objects as the owners of Buffers, which any thread may drop.
//
// A stream's thread takes the GIL to release one, so whatever may wait for a stream, an allocation
// included, must release the GIL first.
#pragma once

#include <memory>
#include <utility>

#include "bindings.h"

namespace wootz::python {

using ReleaseGil = nb::call_guard<nb::gil_scoped_release>;

template <class Function>
auto without_gil(const Function& function) {
  const nb::gil_scoped_release release;
  return function();
}

/// Calls `release(object)` with the GIL. After the interpreter has shut down, the object is left.
template <class Object, class Release>
std::shared_ptr<void> owner_with_gil(Object* object, Release release) {
  return std::shared_ptr<Object>(object, [release](Object* dropped) {
    if (Py_IsInitialized() == 0) return;
    const nb::gil_scoped_acquire gil;
    release(dropped);
  });
}

inline std::shared_ptr<void> owner_of(nb::handle object) {
  return owner_with_gil(object.inc_ref().ptr(), Py_DecRef);
}

}  // namespace wootz::python
