// Elements are widened, exactly, to one of five types, and then narrowed with a single rounding.
#include "base/convert.h"

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <cstring>
#include <type_traits>

#include "base/small_float.h"

namespace wootz {
namespace {

template <class Part>
struct Complex {
  Part real;
  Part imaginary;
};
using WideComplex = Complex<double>;

template <class T>
T load(const std::byte* elements, int64_t i) {
  T value;
  std::memcpy(&value, elements + i * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void store(std::byte* elements, int64_t i, T value) {
  std::memcpy(elements + i * sizeof(T), &value, sizeof(T));
}

template <class Wide>
auto real_part(Wide value) {
  if constexpr (std::same_as<Wide, WideComplex>) {
    return value.real;
  } else {
    return value;
  }
}

/// A double that rounds to any small float as `value` itself would: low bits that a double cannot
/// hold are folded into one that it can.
template <class Real>
double for_rounding(Real value) {
  if constexpr (std::integral<Real>) {
    constexpr Real kLowBits = 0xfff;
    const bool is_small = value >> 52 == 0 || value >> 52 == static_cast<Real>(-1);
    if (!is_small && (value & kLowBits) != 0) value = (value & ~kLowBits) | 0x800;
  }
  return static_cast<double>(value);
}

// Each codec reads element `i` as a wide value, and writes it from any.

struct BoolCodec {
  static int64_t read(const std::byte* from, int64_t i) { return from[i] != std::byte{0} ? 1 : 0; }
  template <class Wide>
  static void write(std::byte* to, int64_t i, Wide value) {
    bool truth = real_part(value) != 0;
    if constexpr (std::same_as<Wide, WideComplex>) truth = truth || value.imaginary != 0;
    store(to, i, truth);
  }
};

template <std::integral T>
struct IntegerCodec {
  static auto read(const std::byte* from, int64_t i) {
    return std::conditional_t<std::same_as<T, uint64_t>, uint64_t, int64_t>{load<T>(from, i)};
  }
  template <class Wide>
  static void write(std::byte* to, int64_t i, Wide value) {
    const auto real = real_part(value);
    if constexpr (std::integral<Wide>) {
      store(to, i, static_cast<T>(real));
    } else if (real >= -0x1p63 && real < 0x1p63) {
      store(to, i, static_cast<T>(static_cast<int64_t>(real)));
    } else {
      const bool fits = std::same_as<T, uint64_t> && real > 0 && real < 0x1p64;
      store(to, i, static_cast<T>(fits ? static_cast<uint64_t>(real) : uint64_t{1} << 63));
    }
  }
};

template <std::floating_point T>
struct FloatCodec {
  static T read(const std::byte* from, int64_t i) { return load<T>(from, i); }
  template <class Wide>
  static void write(std::byte* to, int64_t i, Wide value) {
    store(to, i, static_cast<T>(real_part(value)));
  }
};

template <std::floating_point Part>
struct ComplexCodec {
  static WideComplex read(const std::byte* from, int64_t i) {
    const auto value = load<Complex<Part>>(from, i);
    return {value.real, value.imaginary};
  }
  template <class Wide>
  static void write(std::byte* to, int64_t i, Wide value) {
    Complex<Part> result{static_cast<Part>(real_part(value)), 0};
    if constexpr (std::same_as<Wide, WideComplex>) {
      result.imaginary = static_cast<Part>(value.imaginary);
    }
    store(to, i, result);
  }
};

template <class Code, const auto& Format>
struct SmallFloatCodec {
  static float read(const std::byte* from, int64_t i) { return Format.decode(load<Code>(from, i)); }
  template <class Wide>
  static void write(std::byte* to, int64_t i, Wide value) {
    store(to, i, static_cast<Code>(Format.encode(for_rounding(real_part(value)))));
  }
};

/// The upper half of a float, which makes the commonest conversions cheap.
struct BFloat16Codec : SmallFloatCodec<uint16_t, kBFloat16> {
  using SmallFloatCodec::write;

  static float read(const std::byte* from, int64_t i) {
    return std::bit_cast<float>(uint32_t{load<uint16_t>(from, i)} << 16);
  }
  static void write(std::byte* to, int64_t i, float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
    const uint32_t rounded =
        is_nan ? (bits & 0x80000000) | 0x7fc00000 : bits + 0x7fff + (bits >> 16 & 1);
    store(to, i, static_cast<uint16_t>(rounded >> 16));
  }
};

struct Float4Codec {
  static float read(const std::byte* from, int64_t i) {
    return kFloat4E2M1FN.decode(std::to_integer<uint32_t>(from[i / 2]) >> (i % 2 * 4) & 15);
  }
  template <class Wide>
  static void write(std::byte* to, int64_t i, Wide value) {
    const auto code = static_cast<std::byte>(kFloat4E2M1FN.encode(for_rounding(real_part(value))));
    to[i / 2] = i % 2 == 0 ? code : to[i / 2] | code << 4;
  }
};

template <class Visit>
void with_codec(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::Bool: return visit(BoolCodec());
    case DType::Int8: return visit(IntegerCodec<int8_t>());
    case DType::Int16: return visit(IntegerCodec<int16_t>());
    case DType::Int32: return visit(IntegerCodec<int32_t>());
    case DType::Int64: return visit(IntegerCodec<int64_t>());
    case DType::UInt8: return visit(IntegerCodec<uint8_t>());
    case DType::UInt16: return visit(IntegerCodec<uint16_t>());
    case DType::UInt32: return visit(IntegerCodec<uint32_t>());
    case DType::UInt64: return visit(IntegerCodec<uint64_t>());
    case DType::Float16: return visit(SmallFloatCodec<uint16_t, kFloat16>());
    case DType::BFloat16: return visit(BFloat16Codec());
    case DType::Float32: return visit(FloatCodec<float>());
    case DType::Float64: return visit(FloatCodec<double>());
    case DType::Complex64: return visit(ComplexCodec<float>());
    case DType::Complex128: return visit(ComplexCodec<double>());
    case DType::Float8E4M3FN: return visit(SmallFloatCodec<uint8_t, kFloat8E4M3FN>());
    case DType::Float8E4M3FNUZ: return visit(SmallFloatCodec<uint8_t, kFloat8E4M3FNUZ>());
    case DType::Float8E5M2: return visit(SmallFloatCodec<uint8_t, kFloat8E5M2>());
    case DType::Float8E5M2FNUZ: return visit(SmallFloatCodec<uint8_t, kFloat8E5M2FNUZ>());
    case DType::Float8E8M0FNU: return visit(SmallFloatCodec<uint8_t, kFloat8E8M0FNU>());
    case DType::Float4E2M1FN: return visit(Float4Codec());
  }
}

/// Not inlined, so that there is one copy for each wide type and not for each source dtype.
template <class Wide>
[[gnu::noinline]] void narrow(std::byte* to, DType dtype, int64_t start, const Wide* values,
                              int64_t count) {
  with_codec(dtype, [=](auto codec) {
    for (int64_t i = 0; i < count; ++i) codec.write(to, start + i, values[i]);
  });
}

}  // namespace

void convert_elements(std::byte* destination, DType destination_dtype, const std::byte* source,
                      DType source_dtype, int64_t count) {
  with_codec(source_dtype, [=](auto codec) {
    constexpr int64_t kChunk = 512;
    std::array<decltype(codec.read(source, 0)), kChunk> wide;
    for (int64_t start = 0; start < count; start += kChunk) {
      const int64_t size = std::min(kChunk, count - start);
      for (int64_t i = 0; i < size; ++i) wide[i] = codec.read(source, start + i);
      narrow(destination, destination_dtype, start, wide.data(), size);
    }
  });
}

}  // namespace wootz
