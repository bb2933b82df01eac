#include "compiler/dump.h"

#include <fstream>

#include "base/error.h"

namespace wootz {

Dump::Dump(std::filesystem::path directory) : directory_(std::move(directory)) {
  std::error_code error;
  if (!directory_.empty()) std::filesystem::create_directories(directory_, error);
  if (error)
    fail(ErrorKind::OS, "cannot make the dump folder {}: {}", directory_.string(), error.message());
}

void Dump::write(const std::string& name, const std::function<std::string()>& text) const {
  if (directory_.empty()) return;
  const std::filesystem::path path = directory_ / name;
  std::ofstream file(path);
  if (!(file << text() << std::flush)) fail(ErrorKind::OS, "cannot write {}", path.string());
}

void Dump::stage(std::string_view name, const std::function<std::string()>& text) {
  write(format("{:02}-{}.txt", stages_++, name), text);
}

}  // namespace wootz
