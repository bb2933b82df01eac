#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace wootz {

/// Writes the compiler's stages to files, or does nothing if it has no directory.
class Dump {
 public:
  explicit Dump(std::filesystem::path directory);

  /// `text` is called only if it will be written.
  void write(const std::string& name, const std::function<std::string()>& text) const;
  /// As `write`, with a number in front of the name that puts the stages in order.
  void stage(std::string_view name, const std::function<std::string()>& text);

 private:
  std::filesystem::path directory_;
  int stages_ = 0;
};

}  // namespace wootz
