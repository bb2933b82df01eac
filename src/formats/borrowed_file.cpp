#include "formats/borrowed_file.h"

#include "formats/mapped_file.h"
#include "os/file_error.h"

namespace wootz {

BorrowedFile::BorrowedFile(const std::string& path)
    : file_(path), bytes_(map_file(file_)), guard_(bytes_.bytes()) {}

void BorrowedFile::require_unchanged() const {
  file_.require_unchanged();
  if (guard_.has_faulted()) throw FileError("read", file_.path(), EIO);
}

}  // namespace wootz
