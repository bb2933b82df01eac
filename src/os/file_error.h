#pragma once

#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>

#include "base/error.h"

namespace wootz {

/// A refusal by the OS. It keeps `errno`, from which Python picks FileNotFoundError and the like.
class FileError : public Error {
 public:
  /// Reads as "cannot <action> '<path>': <reason>".
  FileError(std::string_view action, const std::string& path, int code = errno)
      : Error(ErrorKind::OS,
              format("cannot {} '{}': {}", action, path, std::generic_category().message(code))),
        code_(code) {}

  int code() const { return code_; }

 private:
  int code_;
};

}  // namespace wootz
