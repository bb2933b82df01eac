#pragma once

#include <string>

#include "base/error.h"
#include "device/buffer.h"
#include "os/open_file.h"
#include "os/truncation_guard.h"

namespace wootz {

/// A file that is mapped only while something is made from it, so that it takes no memory beside
/// the result. If it is truncated meanwhile, as by `cp`, its bytes read as zeros where a plain
/// mapping would raise SIGBUS. So what was made counts only once `require_unchanged` has passed.
class BorrowedFile {
 public:
  explicit BorrowedFile(const std::string& path);

  /// Read-only uint8. No view of it may be read after this object has gone.
  const Buffer& bytes() const { return bytes_; }
  /// Throws if the file has been written to, or a part of it could not be read.
  void require_unchanged() const;

 private:
  OpenFile file_;
  Buffer bytes_;
  TruncationGuard guard_;
};

/// What `make` gives. A change to a file explains any error of `make`, and so is thrown instead.
template <class Make, class RequireUnchanged>
auto unless_changed(const Make& make, const RequireUnchanged& require_unchanged) {
  try {
    auto result = make();
    require_unchanged();
    return result;
  } catch (const Error&) {
    require_unchanged();
    throw;
  }
}

}  // namespace wootz
