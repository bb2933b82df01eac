// Memory that comes straight from the OS, and advice on it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

namespace wootz {

/// Zeros, on huge pages if they fill one. Null if the OS refuses.
std::byte* map_anonymous(int64_t bytes);
/// Lengthens such a mapping, which may move. If the OS refuses, it is null and the old one stays.
std::byte* grow_anonymous(std::byte* start, int64_t bytes, int64_t new_bytes);
void unmap_anonymous(std::byte* start, int64_t bytes);

void try_to_lock_pages(std::byte* start, int64_t bytes);
void prefer_huge_pages(std::byte* start, int64_t bytes);
/// Gives up every page that the range touches. Those of a mapped file come back when they are read.
void drop_pages(std::byte* start, int64_t bytes);
/// Gives up only those that lie wholly within it, whose contents are lost.
void drop_inner_pages(std::byte* start, int64_t bytes);

/// Memory that `fill` writes once. After that it is read-only, and its first `code_bytes`, which
/// are whole pages, can be executed.
std::shared_ptr<std::byte> map_code(size_t bytes, size_t code_bytes,
                                    const std::function<void(std::byte*)>& fill);

}  // namespace wootz
