// The wrapper of NVRTC names a variable in each module, and so in its PTX and its cubin, after a
// file of source for the host. The driver finds that name, and compiles the file.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <functional>
#include <sstream>
#include <string>
#include <string_view>

namespace stand_in {

inline constexpr std::string_view kMarkerPrefix = "stand_in_source_";

inline std::string digest(const std::string& text) {
  return std::to_string(std::hash<std::string>()(text));
}

inline std::string module_path(const std::string& name) { return BUILD_FOLDER "/modules/" + name; }

/// To write under, and then rename, since other processes share the folder.
inline std::string private_path(const std::string& path) {
  return path + "." + std::to_string(gettid());
}

inline std::string read_file(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

}  // namespace stand_in
