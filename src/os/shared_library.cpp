#include "os/shared_library.h"

#include <dlfcn.h>

namespace wootz {

SharedLibrary::SharedLibrary(const std::string& name, int flags)
    : handle_(dlopen(name.c_str(), flags)) {
  if (const char* error = handle_ == nullptr ? dlerror() : nullptr) error_ = error;
}

SharedLibrary SharedLibrary::open(const std::string& name) { return {name, RTLD_NOW | RTLD_LOCAL}; }

SharedLibrary SharedLibrary::already_loaded(const std::string& name) {
  return {name, RTLD_LAZY | RTLD_NOLOAD};
}

void* SharedLibrary::address_of(const char* symbol) const {
  return handle_ != nullptr ? dlsym(handle_, symbol) : nullptr;
}

std::string folder_of_library(const void* address) {
  Dl_info info;
  if (dladdr(address, &info) == 0) return ".";
  const std::string path = info.dli_fname;
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, slash);
}

}  // namespace wootz
