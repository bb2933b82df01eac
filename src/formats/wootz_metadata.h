// Programs and signatures to and from the tables of wootz.fbs.
#pragma once

#include <wootz_generated.h>

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "formats/blob_pool.h"
#include "formats/wootz_file.h"

namespace wootz {

inline constexpr int64_t kBlobAlignment = 64;
constexpr int64_t padded_size(int64_t bytes) {
  return (bytes + kBlobAlignment - 1) / kBlobAlignment * kBlobAlignment;
}

/// The extension of a Program whose method has layout rules, which a reader must not ignore.
inline constexpr std::string_view kLayoutRules = "layout rules";

// A file's code for a value is its position here, so the enums themselves are free to change.
inline constexpr std::array kStoredFactorKinds = {
    Atom::Kind::Symbol, Atom::Kind::FloorDiv,    Atom::Kind::Mod,   Atom::Kind::Min,
    Atom::Kind::Max,    Atom::Kind::NonNegative, Atom::Kind::IsZero};
inline constexpr std::array kStoredRegionKinds = {Region::Kind::Input, Region::Kind::Output,
                                                  Region::Kind::Weight, Region::Kind::Arena};
inline constexpr std::array kStoredErrorKinds = {
    ErrorKind::Value,    ErrorKind::Type,           ErrorKind::Index,        ErrorKind::Memory,
    ErrorKind::OS,       ErrorKind::NotImplemented, ErrorKind::ZeroDivision, ErrorKind::Runtime,
    ErrorKind::Internal, ErrorKind::LinAlg};
inline constexpr std::array kStoredTreeKinds = {
    Tree::Kind::Tensor, Tree::Kind::Number, Tree::Kind::Constant,   Tree::Kind::Tuple,
    Tree::Kind::List,   Tree::Kind::Dict,   Tree::Kind::NamedTuple, Tree::Kind::Object};

/// Adds the weights to `pool`, whose blobs are to be written in order, each padded.
std::vector<std::byte> encode_metadata(std::span<const Method> methods, BlobPool& pool);

/// What verified metadata refers to, and the work that decoding it may still take.
struct DecodeContext {
  const stored::Model& model;
  const Buffer& pool;
  /// Tables may share their parts, so a small file could otherwise stand for a huge Program.
  int64_t budget = 0;
};

/// Throws a Value error if this version does not know it, or it makes no sense.
Target decode_target(const stored::Program& program);
/// The method with those of its Programs. Throws a Value error if the tables make no sense.
Method decode_method(const stored::Method& method, std::span<const stored::Program* const> programs,
                     DecodeContext& context);

}  // namespace wootz
