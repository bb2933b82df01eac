#include "import/pt2/repeated_examples.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <set>
#include <string_view>

#include "tensor_files/zip_reader.h"

namespace wootz::pt2 {
namespace {

/// Goes through the opcodes of a pickle of protocol 2, which `torch.save` writes.
class Opcodes {
 public:
  explicit Opcodes(std::string_view pickle) : rest_(pickle) {}

  /// Nothing at the end, and at an opcode that is not known.
  std::optional<char> next() {
    if (rest_.empty()) return std::nullopt;
    const char code = take(1)[0];
    const auto is_among = [&](std::string_view codes) { return codes.find(code) != codes.npos; };
    if (is_among("\x80Kqh")) {
      read_number(1);
    } else if (is_among("MJrjG")) {
      read_number(code == 'M' ? 2 : code == 'G' ? 8 : 4);
    } else if (is_among("X\x8a")) {
      take(read_number(code == 'X' ? 4 : 1));
    } else if (code == 'c') {
      for (int line = 0; line < 2; ++line) take(rest_.find('\n') + 1);
    } else if (!is_among("()t]}aesubNQR\x81\x85\x86\x87\x88\x89")) {
      return std::nullopt;
    }
    return code;
  }
  /// The operand of the last opcode that had one.
  uint64_t number() const { return number_; }

 private:
  std::string_view take(uint64_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  uint64_t read_number(size_t bytes) {
    const std::string_view taken = take(bytes);
    number_ = 0;
    std::memcpy(&number_, taken.data(), taken.size());
    return number_;
  }

  std::string_view rest_;
  uint64_t number_ = 0;
};

/// For each tensor in the pickle, in order, a number that is the same for the same object.
std::vector<uint64_t> tensor_identities(std::string_view pickle) {
  constexpr char kStorage = 'Q';
  constexpr char kLongTuple = 't';
  constexpr char kCall = 'R';
  std::vector<uint64_t> tensors;
  std::set<uint64_t> known;
  // A tensor is the first call of a long tuple after a storage. It is then given a number, by which
  // the pickle mentions it again.
  bool follows_storage = false;
  bool is_tensor = false;
  char previous = 0;
  Opcodes opcodes(pickle);
  while (const std::optional<char> code = opcodes.next()) {
    if (code == 'q' || code == 'r') {
      if (is_tensor) known.insert(tensors.emplace_back(opcodes.number()));
      continue;
    }
    if ((code == 'h' || code == 'j') && known.contains(opcodes.number()))
      tensors.push_back(opcodes.number());
    is_tensor = follows_storage && code == kCall && previous == kLongTuple;
    follows_storage = code == kStorage || (follows_storage && !is_tensor);
    previous = *code;
  }
  return tensors;
}

Buffer pickle_in(const Buffer& examples) {
  if (!examples.defined() || !ZipReader::has_magic(examples)) return {};
  const ZipReader zip(examples, "the file of its example inputs");
  for (const std::string& entry : zip.entries()) {
    if (entry.ends_with("/data.pkl") && zip.size(entry) <= kMaxJsonBytes) return zip.read(entry);
  }
  return {};
}

std::set<std::string> names_used(const Graph& graph) {
  std::set<std::string> names;
  const auto note = [&](const Reference& value) { names.insert(value.name); };
  for (const Argument& output : graph.outputs) for_each_reference(output, note);
  for (const Node& node : graph.nodes) {
    for (const NamedArgument& input : node.inputs) for_each_reference(input.argument, note);
  }
  return names;
}

struct TensorInput {
  size_t position;
  const TensorMeta* meta;
  bool is_used;
};

std::vector<TensorInput> tensor_inputs(const ExportedProgram& program) {
  const Graph& graph = program.graph;
  const std::set<std::string> used = names_used(graph);
  std::vector<TensorInput> inputs;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const auto* named = graph.inputs[i].as<Reference>();
    if (named == nullptr || program.input_specs[i].kind != InputSpec::Kind::User) continue;
    if (const auto meta = graph.tensors.find(named->name); meta != graph.tensors.end())
      inputs.push_back({i, &meta->second, used.contains(named->name)});
  }
  return inputs;
}

}  // namespace

std::vector<RepeatedExample> find_repeated_examples(const ExportedProgram& program,
                                                    const std::function<Buffer()>& load_examples) {
  const std::vector<TensorInput> inputs = tensor_inputs(program);
  if (std::ranges::all_of(inputs, &TensorInput::is_used)) return {};
  const Buffer pickle = pickle_in(load_examples());
  if (!pickle.defined()) return {};
  const std::vector<uint64_t> identities = tensor_identities(as_text(pickle));
  if (identities.size() != inputs.size()) return {};
  std::map<uint64_t, const TensorInput*> read;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].is_used) read[identities[i]] = &inputs[i];
  }
  std::vector<RepeatedExample> repeats;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto twin = read.find(identities[i]);
    if (!inputs[i].is_used && twin != read.end() && *twin->second->meta == *inputs[i].meta)
      repeats.push_back({inputs[i].position, twin->second->position});
  }
  return repeats;
}

}  // namespace wootz::pt2
