#include "api/environment.h"

#include <cstdlib>
#include <string>
#include <vector>

#include "base/error.h"
#include "runtime/host_info.h"

namespace wootz {
namespace {

/// Empty if the variable is not set.
std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

Target default_target() {
  const std::string name = variable("WOOTZ_TARGET");
  try {
    return name.empty() ? Target::host() : Target::parse(name);
  } catch (const Error& error) {
    fail(error.kind(), "WOOTZ_TARGET: {}", error.what());
  }
}

std::filesystem::path cache_directory() {
  // Set but empty turns the cache off.
  if (const char* chosen = std::getenv("WOOTZ_CACHE_DIR")) return chosen;
  if (const std::string caches = variable("XDG_CACHE_HOME"); !caches.empty()) {
    return caches + "/wootz";
  }
  if (const std::string home = variable("HOME"); !home.empty()) return home + "/.cache/wootz";
  return {};
}

std::vector<std::string> split_names(const std::string& list) {
  constexpr const char* kSeparators = ", ";
  std::vector<std::string> names;
  for (size_t begin = list.find_first_not_of(kSeparators); begin != std::string::npos;) {
    const size_t end = list.find_first_of(kSeparators, begin);
    names.push_back(list.substr(begin, end - begin));
    begin = list.find_first_not_of(kSeparators, end);
  }
  return names;
}

}  // namespace

CompileOptions resolve_options(const Options& options) {
  return {
      .target = options.target ? *options.target : default_target(),
      .threads = options.threads ? *options.threads : default_thread_count(),
      .cache_directory = cache_directory(),
      .dump_directory = variable("WOOTZ_DUMP"),
      .disabled = split_names(variable("WOOTZ_DISABLE")),
      .autotune = options.autotune,
      .precision = options.precision,
  };
}

}  // namespace wootz
