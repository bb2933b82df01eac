// The floating-point formats of 16 bits and fewer, as bit patterns.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

namespace wootz {

/// A sign, an exponent and a mantissa, with subnormals.
struct SmallFloat {
  enum class Specials : uint8_t {
    Ieee,               // the top exponent holds the infinities and NaNs
    NanIsAllOnes,       // no infinities
    NanIsNegativeZero,  // no infinities, and one zero
    None,
  };

  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  constexpr uint32_t sign_bit() const { return 1U << (exponent_bits + mantissa_bits); }
  constexpr uint32_t top_exponent() const { return sign_bit() - (1U << mantissa_bits); }

  constexpr float decode(uint32_t code) const {
    const uint32_t magnitude = code & (sign_bit() - 1);
    float value = 0;
    if (specials == Specials::Ieee && magnitude == top_exponent()) {
      value = std::numeric_limits<float>::infinity();
    } else if ((specials == Specials::Ieee && magnitude > top_exponent()) ||
               (specials == Specials::NanIsAllOnes && magnitude == sign_bit() - 1) ||
               (specials == Specials::NanIsNegativeZero && code == sign_bit())) {
      value = std::numeric_limits<float>::quiet_NaN();
    } else {
      const int exponent = std::max(static_cast<int>(magnitude >> mantissa_bits), 1);
      const uint32_t significand = magnitude - ((exponent - 1) << mantissa_bits);
      const auto unit = std::bit_cast<double>(
          static_cast<uint64_t>(1023 + exponent - bias - mantissa_bits) << 52);
      value = static_cast<float>(significand * unit);
    }
    return (code & sign_bit()) != 0 ? -value : value;
  }

  constexpr uint32_t encode(double value) const {
    const auto bits = std::bit_cast<uint64_t>(value);
    const uint32_t sign = bits >> 63 != 0 ? sign_bit() : 0;
    const uint64_t magnitude = round_magnitude(bits);
    const bool is_nan = bits << 1 > uint64_t{0x7ff} << 53;
    const auto at_most = [&](uint32_t limit) {
      return sign | static_cast<uint32_t>(std::min<uint64_t>(magnitude, limit));
    };
    switch (specials) {
      case Specials::Ieee:
        return at_most(top_exponent()) | (is_nan ? 1U << (mantissa_bits - 1) : 0);
      case Specials::NanIsAllOnes: return at_most(sign_bit() - 1);
      case Specials::NanIsNegativeZero:
        if (magnitude >= sign_bit()) return sign_bit();
        return magnitude == 0 ? 0 : at_most(sign_bit() - 1);
      case Specials::None: break;
    }
    // With no NaN to give, it becomes the zero of the other sign, as in ml_dtypes.
    return is_nan ? sign ^ sign_bit() : at_most(sign_bit() - 1);
  }

  /// The code of the nearest magnitude, as if the exponent had no upper limit. A mantissa that
  /// rounds up carries into the exponent by itself.
  constexpr uint64_t round_magnitude(uint64_t double_bits) const {
    constexpr uint64_t kHiddenBit = uint64_t{1} << 52;
    const int exponent = static_cast<int>(double_bits >> 52 & 0x7ff) - 1023 + bias;
    const int stored = std::max(exponent, 1);
    const int shift = std::min(52 - mantissa_bits + stored - exponent, 63);
    const uint64_t significand = (double_bits & (kHiddenBit - 1)) | kHiddenBit;
    const uint64_t just_under_half = (uint64_t{1} << (shift - 1)) - 1;
    const uint64_t rounded = (significand + just_under_half + (significand >> shift & 1)) >> shift;
    return (static_cast<uint64_t>(stored - 1) << mantissa_bits) + rounded;
  }
};

inline constexpr SmallFloat kFloat16{5, 10, 15, SmallFloat::Specials::Ieee};
inline constexpr SmallFloat kBFloat16{8, 7, 127, SmallFloat::Specials::Ieee};
inline constexpr SmallFloat kFloat8E4M3FN{4, 3, 7, SmallFloat::Specials::NanIsAllOnes};
inline constexpr SmallFloat kFloat8E4M3FNUZ{4, 3, 8, SmallFloat::Specials::NanIsNegativeZero};
inline constexpr SmallFloat kFloat8E5M2{5, 2, 15, SmallFloat::Specials::Ieee};
inline constexpr SmallFloat kFloat8E5M2FNUZ{5, 2, 16, SmallFloat::Specials::NanIsNegativeZero};
inline constexpr SmallFloat kFloat4E2M1FN{2, 1, 1, SmallFloat::Specials::None};

/// A bare exponent: the powers of two from 2^-127 to 2^127, and NaN. It has no zero and no sign.
struct PowerOfTwoFloat {
  static constexpr uint32_t kNan = 255;

  static constexpr float decode(uint32_t code) {
    if (code == kNan) return std::numeric_limits<float>::quiet_NaN();
    return code == 0 ? 0x1p-127F : std::bit_cast<float>(code << 23);
  }

  static constexpr uint32_t encode(double value) {
    if (!(value > 0)) return kNan;
    const uint64_t rounded = (std::bit_cast<uint64_t>(value) + (uint64_t{1} << 51)) >> 52;
    return std::clamp<int>(static_cast<int>(rounded) - 1023 + 127, 0, kNan);
  }
};

inline constexpr PowerOfTwoFloat kFloat8E8M0FNU;

}  // namespace wootz
