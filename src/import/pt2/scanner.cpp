#include "import/pt2/scanner.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <memory>

#include "base/error.h"
#include "import/pt2/exported_program.h"

namespace wootz::pt2 {
namespace {

bool is_in_word(unsigned char c) { return std::isalnum(c) != 0 || c == '_'; }

size_t word_length(std::string_view text) {
  return std::ranges::find_if_not(text, is_in_word) - text.begin();
}

}  // namespace

bool Scanner::accept(std::string_view token) {
  if (!rest_.starts_with(token) || (is_in_word(token[0]) && word_length(rest_) != token.size()))
    return false;
  skip(token.size());
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) reject();
}

void Scanner::expect_end() const {
  if (!rest_.empty()) reject();
}

bool Scanner::at_number() const { return !rest_.empty() && rest_[0] >= '0' && rest_[0] <= '9'; }

bool Scanner::at_string() const { return rest_.starts_with('\'') || rest_.starts_with('"'); }

Scalar Scanner::number() {
  const char* start = std::to_address(rest_.begin());
  const char* end = std::to_address(rest_.end());
  int64_t integer = 0;
  double real = 0;
  const auto as_integer = std::from_chars(start, end, integer);
  const auto as_real = std::from_chars(start, end, real);
  if (as_real.ec != std::errc()) reject();
  skip(as_real.ptr - start);
  return as_integer.ec == std::errc() && as_integer.ptr == as_real.ptr ? Scalar(integer)
                                                                       : Scalar(real);
}

std::string_view Scanner::word() {
  if (word_length(rest_) == 0) reject();
  return skip(word_length(rest_));
}

std::string_view Scanner::string() {
  const size_t end = at_string() ? rest_.find(rest_[0], 1) : std::string_view::npos;
  if (end == std::string_view::npos) reject();
  return skip(end + 1).substr(1, end - 1);
}

int Scanner::deeper(int depth) const {
  if (depth == kMaxNesting)
    fail(ErrorKind::NotImplemented, "an expression nests more than {} levels deep", kMaxNesting);
  return depth + 1;
}

void Scanner::reject() const {
  fail(ErrorKind::NotImplemented, "the expression \"{}\" is not understood at column {}", text_,
       text_.size() - rest_.size() + 1);
}

std::string_view Scanner::skip(size_t length) {
  const std::string_view token = rest_.substr(0, length);
  rest_.remove_prefix(std::min(rest_.find_first_not_of(' ', length), rest_.size()));
  return token;
}

}  // namespace wootz::pt2
