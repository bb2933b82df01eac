// Text formatting over fmt's light header. Whatever has a `to_string` overload formats with `{}`.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace wootz {
namespace detail {

/// A number would convert to a Sym, and lose its fraction, wherever that overload is visible.
template <class T>
concept HasToString = !std::is_arithmetic_v<T> && requires(const T& value) { to_string(value); };

template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (HasToString<T>) {
    return to_string(value);
  } else {
    return (value);
  }
}

std::string format_erased(fmt::string_view pattern, fmt::format_args args);

}  // namespace detail

/// A pattern that is checked against its arguments when the caller is compiled.
template <class... Args>
using Pattern = fmt::format_string<decltype(detail::printable(std::declval<const Args&>()))...>;

template <class... Args>
std::string format(Pattern<Args...> pattern, const Args&... args) {
  return detail::format_erased(pattern, fmt::make_format_args(detail::printable(args)...));
}

template <class Items, class Print>
std::string join(const Items& items, std::string_view separator, Print print) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!std::exchange(first, false)) text += separator;
    text += print(item);
  }
  return text;
}

template <class Items>
std::string join(const Items& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return wootz::format("{}", item); });
}

}  // namespace wootz
