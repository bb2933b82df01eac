// Libraries that are found at run time. None is ever unloaded.
#pragma once

#include <string>

namespace wootz {

class SharedLibrary {
 public:
  /// Loads it. If that fails the result is false, and `error` says why.
  static SharedLibrary open(const std::string& name);
  /// False unless the process has loaded it already.
  static SharedLibrary already_loaded(const std::string& name);

  explicit operator bool() const { return handle_ != nullptr; }
  const std::string& error() const { return error_; }

  /// Null if it has no such symbol, or is not there.
  void* address_of(const char* symbol) const;
  /// Sets a function pointer, and tells whether it was found.
  template <class Function>
  bool find(Function& function, const char* symbol) const {
    function = reinterpret_cast<Function>(address_of(symbol));
    return function != nullptr;
  }

 private:
  SharedLibrary(const std::string& name, int flags);

  void* handle_;
  std::string error_;
};

/// That of the library which holds `address`.
std::string folder_of_library(const void* address);

}  // namespace wootz
