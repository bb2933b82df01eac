// Mutates JSON as a tree. Changed bytes would seldom get past the JSON parser, which is not ours.
#include <algorithm>
#include <array>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <random>
#include <string>
#include <string_view>
#include <vector>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace {

// Keys keep their order, and this type shares no compiled code with the one under test.
using Json = nlohmann::ordered_json;

constexpr auto kIntegers = std::to_array<int64_t>({0,
                                                   1,
                                                   2,
                                                   3,
                                                   4,
                                                   5,
                                                   7,
                                                   16,
                                                   17,
                                                   65,
                                                   -1,
                                                   -2,
                                                   -3,
                                                   -5,
                                                   100'000,
                                                   INT32_MAX,
                                                   int64_t{1} << 32,
                                                   int64_t{1} << 47,
                                                   int64_t{1} << 62,
                                                   INT64_MAX,
                                                   INT64_MIN,
                                                   INT64_MIN + 1});

/// A value, and the key that it, or the array that it is in, is under.
struct Place {
  Json* value;
  std::string_view key;
};

void collect(Json& value, std::string_view key, std::vector<Place>& places) {
  places.push_back({&value, key});
  if (!value.is_structured()) return;
  for (auto child = value.begin(); child != value.end(); ++child) {
    collect(*child, value.is_object() ? std::string_view(child.key()) : key, places);
  }
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  void mutate(Json& document) {
    switch (below(8)) {
      case 0:
        return resize(
            *choose(document, [](const Place& p) { return p.value->is_structured(); }).value);
      case 1:
        return misspell(
            *choose(document, [](const Place& p) { return p.value->is_string(); }).value);
      case 2:
      case 3: return graft(document, document);
      default: {
        // Operators' arguments have the most code behind them.
        const bool argument = below(2) == 0;
        renumber(*choose(document, [&](const Place& p) {
                    return (p.value->is_number() || p.value->is_boolean()) &&
                           (!argument || p.key.starts_with("as_"));
                  }).value);
      }
    }
  }

  /// Replaces a value by one of the donor's, usually from under the same key.
  void graft(Json& document, Json& donor) {
    const Place place = choose(document, [](const Place&) { return true; });
    const bool any = below(8) == 0;
    Json scion =
        *choose(donor, [&](const Place& other) {
           return any || (other.key == place.key && other.value->type() == place.value->type());
         }).value;
    *place.value = std::move(scion);
  }

 private:
  size_t below(size_t limit) { return random_() % limit; }

  /// The whole document if nothing suits.
  template <class Suits>
  Place choose(Json& document, const Suits& suits) {
    std::vector<Place> places;
    collect(document, "", places);
    std::erase_if(places, [&](const Place& place) { return !suits(place); });
    return places.empty() ? Place{&document, ""} : places[below(places.size())];
  }

  void renumber(Json& value) {
    if (value.is_boolean()) {
      value = !value.get<bool>();
    } else if (value.is_number_float()) {
      value = static_cast<double>(kIntegers[below(kIntegers.size())]) / 2;
    } else {
      value = kIntegers[below(kIntegers.size())];
    }
  }

  void resize(Json& value) {
    if (!value.is_structured() || value.empty()) return;
    const auto child = std::next(value.begin(), static_cast<int64_t>(below(value.size())));
    if (value.is_array() && below(2) == 0) {
      value.push_back(Json(*child));
    } else {
      value.erase(child);
    }
  }

  static void misspell(Json& value) {
    std::string text = value.is_string() ? value.get<std::string>() : "";
    const size_t size = text.size();
    text.resize(size + 16);
    text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
    value = text;
  }

  std::minstd_rand random_;
};

Json parse(const uint8_t* data, size_t size) {
  return Json::parse(data, data + size, nullptr, /*allow_exceptions=*/false);
}

/// Gives 0 if it does not fit.
size_t write(const Json& document, uint8_t* data, size_t most) {
  const std::string text = document.dump(-1, ' ', false, Json::error_handler_t::replace);
  return text.size() > most ? 0 : std::ranges::copy(text, data).out - data;
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  Json document = parse(data, size);
  if (document.is_discarded()) return LLVMFuzzerMutate(data, size, most);
  Mutator(seed).mutate(document);
  return write(document, data, most);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size,
                                            const uint8_t* other_data, size_t other_size,
                                            uint8_t* out, size_t most, unsigned seed) {
  Json document = parse(data, size);
  Json donor = parse(other_data, other_size);
  if (document.is_discarded() || donor.is_discarded()) return 0;
  Mutator(seed).graft(document, donor);
  return write(document, out, most);
}
