// Reads the JSON of schema version 8. This is the only file of the importer that sees JSON.
#include "import/pt2/exported_program.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace wootz::pt2 {
namespace {

using Json = nlohmann::json;

constexpr int64_t kSchemaVersion = 8;
/// Later ones may only add to it, so they are tried.
constexpr int64_t kNewestMinorVersion = 20;
constexpr int64_t kTreeProtocol = 1;

void expect(bool holds, std::string_view what) {
  if (!holds) fail(ErrorKind::Value, "expected {}", what);
}

int deeper(int depth) {
  if (depth == kMaxNesting)
    fail(ErrorKind::NotImplemented, "it nests more than {} levels deep", kMaxNesting);
  return depth + 1;
}

/// One quick pass that refuses what would take the parser long, or much memory.
void require_within_limits(std::string_view json) {
  // A subgraph or container takes a few levels of JSON for each of its own.
  constexpr int kMaxBrackets = 16 * kMaxNesting;
  int depth = 0;
  size_t operators = 0;
  for (size_t i = 0; i < json.size(); ++i) {
    if (json[i] == '[' || json[i] == '{') ++depth;
    if (json[i] == ']' || json[i] == '}') --depth;
    if (depth > kMaxBrackets)
      fail(ErrorKind::Value, "its brackets nest more than {} levels deep", kMaxBrackets);
    if (json[i] != '"') continue;
    if (json.substr(i).starts_with(R"("target":)") && ++operators > kMaxOperators)
      fail(ErrorKind::NotImplemented, "it has more than {} operators", kMaxOperators);
    for (++i; i < json.size() && json[i] != '"'; ++i) i += json[i] == '\\' ? 1 : 0;
  }
}

Json parse_json(std::string_view source, bool must_parse = true) {
  require_within_limits(source);
  return Json::parse(source, nullptr, must_parse);
}

const std::string& text(const Json& json) { return json.get_ref<const std::string&>(); }
const Json::array_t& items(const Json& json) { return json.get_ref<const Json::array_t&>(); }
const Json::object_t& members(const Json& json) { return json.get_ref<const Json::object_t&>(); }

/// Python's integers have no limit. The parser makes floats of those beyond 64 bits.
bool exceeds_int64(const Json& json) {
  if (json.is_number_unsigned()) return json.get<uint64_t>() > uint64_t{INT64_MAX};
  return json.is_number_float() && std::abs(json.get<double>()) >= 0x1p63;
}

int64_t integer(const Json& json) {
  if (exceeds_int64(json))
    fail(ErrorKind::NotImplemented, "the integer {} does not fit in int64", json.dump());
  expect(json.is_number_integer(), "an integer");
  return json.get<int64_t>();
}

double real(const Json& json) {
  if (!json.is_string()) return json.get<double>();
  if (json == "NaN") return std::numeric_limits<double>::quiet_NaN();
  expect(json == "Infinity" || json == "-Infinity", "a float");
  return (json == "Infinity" ? 1 : -1) * std::numeric_limits<double>::infinity();
}

/// The member `key`, unless it is absent or null.
const Json* optional(const Json& json, const char* key) {
  const auto found = json.find(key);
  return found == json.end() || found->is_null() ? nullptr : &*found;
}

/// The one member of a union.
const Json::object_t::value_type& alternative(const Json& json) {
  expect(members(json).size() == 1, "a union");
  return *members(json).begin();
}

std::optional<DType> parse_scalar_type(const Json& json) {
  using enum DType;
  switch (integer(json)) {
    case 1: return UInt8;
    case 2: return Int8;
    case 3: return Int16;
    case 4: return Int32;
    case 5: return Int64;
    case 6: return Float16;
    case 7: return Float32;
    case 8: return Float64;
    case 10: return Complex64;
    case 11: return Complex128;
    case 12: return Bool;
    case 13: return BFloat16;
    case 28: return UInt16;
    case 29: return Float8E4M3FN;
    case 30: return Float8E5M2;
    case 31: return Float8E4M3FNUZ;
    case 32: return Float8E5M2FNUZ;
    case 33: return Float8E8M0FNU;
    case 34: return UInt32;
    case 35: return UInt64;
    default: return std::nullopt;
  }
}

Size parse_size(const Json& json) {
  const auto& [kind, value] = alternative(json);
  if (kind == "as_int") return {integer(value), {}};
  Size size{std::nullopt, text(value.at("expr_str"))};
  if (const Json* hint = optional(value, "hint")) size.hint = integer(alternative(*hint).second);
  return size;
}

std::string parse_device(const Json& json) {
  const Json* index = optional(json, "index");
  return format("{}:{}", text(json.at("type")), index != nullptr ? integer(*index) : 0);
}

TensorMeta parse_meta(const Json& json) {
  constexpr int64_t kStridedLayout = 7;
  TensorMeta meta{.dtype = parse_scalar_type(json.at("dtype")),
                  .storage_offset = parse_size(json.at("storage_offset")),
                  .is_dense = integer(json.at("layout")) == kStridedLayout};
  if (const Json* device = optional(json, "device")) meta.device = parse_device(*device);
  for (const Json& size : items(json.at("sizes"))) meta.sizes.push_back(parse_size(size));
  for (const Json& stride : items(json.at("strides"))) meta.strides.push_back(parse_size(stride));
  expect(!meta.is_dense || meta.strides.size() == meta.sizes.size(), "a stride for each size");
  if (meta.sizes.size() > kMaxRank) {
    fail(ErrorKind::NotImplemented, "a tensor has {} axes, and the limit is {}", meta.sizes.size(),
         kMaxRank);
  }
  int64_t room = kMaxElements;
  for (const Size& size : meta.sizes) {
    expect(size.hint >= 0 || !size.hint, "a size that is not negative");
    room /= std::max<int64_t>(size.hint.value_or(2), 1);
  }
  if (room == 0)
    fail(ErrorKind::NotImplemented, "a tensor has more than {} elements", kMaxElements);
  return meta;
}

Graph parse_graph(const Json& json, int depth);
Argument parse_argument(const Json& json, int depth);

Argument parse_symbolic(const Json& json, Reference::Kind kind, int depth) {
  const auto& [form, value] = alternative(json);
  return form == "as_name" ? Argument{Reference{kind, text(value)}} : parse_argument(json, depth);
}

Argument parse_value(std::string_view kind, const Json& value, int depth) {
  using enum Reference::Kind;
  depth = deeper(depth);
  if (kind == "as_tensor") return {Reference{Tensor, text(value.at("name"))}};
  if (kind == "as_int" && value.is_number_unsigned() && exceeds_int64(value))
    return {LargeInteger{value.get<uint64_t>()}};
  if (kind == "as_int" || kind == "as_memory_format") return {Literal(integer(value))};
  if (kind == "as_float") return {Literal(real(value))};
  if (kind == "as_complex") return {std::complex(real(value.at("real")), real(value.at("imag")))};
  if (kind == "as_bool") return {Literal(value.get<bool>())};
  if (kind == "as_string") return {Literal(text(value))};
  if (kind == "as_none" || kind == "as_device" || kind == "as_layout") return {};
  if (kind == "as_sym_int") return parse_symbolic(value, Int, depth);
  if (kind == "as_sym_bool") return parse_symbolic(value, Bool, depth);
  if (kind == "as_sym_float") return parse_symbolic(value, Float, depth);
  if (kind == "as_optional_tensor") return parse_argument(value, depth);
  if (kind == "as_graph")
    return {std::make_shared<const Graph>(parse_graph(value.at("graph"), depth))};
  if (kind == "as_scalar_type") {
    if (const auto dtype = parse_scalar_type(value)) return {*dtype};
  }
  if (!kind.ends_with('s') || !value.is_array()) return {Foreign{std::string(kind)}};
  std::vector<Argument> list;
  for (const Json& item : value)
    list.push_back(parse_value(kind.substr(0, kind.size() - 1), item, depth));
  return {std::move(list)};
}

Argument parse_argument(const Json& json, int depth) {
  const auto& [kind, value] = alternative(json);
  return parse_value(kind, value, depth);
}

/// The stack is "key,path,class" for each module, outermost first, joined by semicolons.
std::string innermost_module(const Json& node) {
  const Json* stack = optional(node.at("metadata"), "nn_module_stack");
  if (stack == nullptr) return {};
  const std::string_view entry = std::string_view(text(*stack)).substr(text(*stack).rfind(';') + 1);
  const size_t start = entry.find(',') + 1;
  const size_t end = entry.rfind(',');
  return start > 0 && end > start ? std::string(entry.substr(start, end - start)) : std::string();
}

Node parse_node(const Json& json, int depth) {
  constexpr std::string_view kPrefix = "torch.ops.";
  Node node{.target = text(json.at("target")), .module_path = innermost_module(json)};
  if (node.target.starts_with(kPrefix)) node.target.erase(0, kPrefix.size());
  if (const Json* function = optional(json.at("metadata"), "torch_fn"))
    node.function = text(*function);
  for (const Json& input : items(json.at("inputs"))) {
    node.inputs.push_back({text(input.at("name")), parse_argument(input.at("arg"), depth)});
  }
  for (const Json& output : items(json.at("outputs"))) {
    Argument result = parse_argument(output, depth);
    if (const auto* list = result.as<std::vector<Argument>>()) {
      node.outputs.insert(node.outputs.end(), list->begin(), list->end());
    } else {
      node.outputs.push_back(std::move(result));
    }
  }
  return node;
}

Graph parse_graph(const Json& json, int depth) {
  Graph graph;
  for (const Json& input : items(json.at("inputs")))
    graph.inputs.push_back(parse_argument(input, depth));
  for (const Json& output : items(json.at("outputs")))
    graph.outputs.push_back(parse_argument(output, depth));
  for (const Json& node : items(json.at("nodes"))) graph.nodes.push_back(parse_node(node, depth));
  for (const auto& [name, meta] : members(json.at("tensor_values")))
    graph.tensors[name] = parse_meta(meta);
  for (const auto& [name, size] : members(json.at("sym_int_values")))
    graph.integers[name] = parse_size(size);
  return graph;
}

InputSpec parse_input_spec(const Json& json) {
  using enum InputSpec::Kind;
  const auto& [kind, spec] = alternative(json);
  if (kind == "user_input" || kind == "constant_input") return {User, {}};
  if (kind == "token") return {Token, {}};
  return {Stored, text(spec.at(kind + "_name"))};
}

OutputSpec parse_output_spec(const Json& json) {
  using enum OutputSpec::Kind;
  const auto& [kind, spec] = alternative(json);
  if (kind == "user_output") return {User, {}};
  if (kind == "token") return {Token, {}};
  if (kind == "user_input_mutation") return {InputMutation, text(spec.at("user_input_name"))};
  if (kind == "buffer_mutation") return {StoredMutation, text(spec.at("buffer_name"))};
  if (kind == "parameter_mutation") return {StoredMutation, text(spec.at("parameter_name"))};
  fail(ErrorKind::NotImplemented,
       "it has an output of the kind '{}'; export the forward pass alone", kind);
}

/// The keys of a container, if `context` lists as many literals as it has children.
std::optional<std::vector<Literal>> parse_keys(const Json& context, size_t count) {
  if (!context.is_array() || context.size() != count) return std::nullopt;
  std::vector<Literal> keys;
  for (const Json& key : context) {
    if (key.is_structured()) return std::nullopt;
    Literal& literal = keys.emplace_back();
    if (key.is_string()) literal = text(key);
    if (key.is_boolean()) literal = key.get<bool>();
    if (key.is_number_integer()) literal = integer(key);
    if (key.is_number_float()) literal = real(key);
  }
  return keys;
}

class TreeParser {
 public:
  explicit TreeParser(const Json& module)
      : named_tuples_(optional(module, "treespec_namedtuple_fields")) {}

  /// A spec is JSON within a string: the protocol's version, then the root.
  Tree parse(const Json& spec, size_t leaf_count) {
    leaves_ = 0;
    const Json versioned = parse_json(text(spec));
    expect(integer(versioned.at(0)) == kTreeProtocol, "containers in the first protocol");
    Tree tree = parse_node(versioned.at(1), 0);
    expect(static_cast<size_t>(leaves_) == leaf_count, "a leaf for each of the user's values");
    return tree;
  }

 private:
  Tree parse_node(const Json& json, int depth) {
    using enum Tree::Kind;
    if (json.at("type").is_null()) return {.kind = Tensor, .slot = leaves_++};
    const std::string& type = text(json.at("type"));
    Tree tree{.kind = type == "builtins.list" || type == "collections.deque" ? List : Tuple};
    for (const Json& child : items(json.at("children_spec")))
      tree.children.push_back(parse_node(child, deeper(depth)));
    if (tree.kind == List || type == "builtins.tuple") return tree;

    const Json& context = json.at("context");
    const Json decoded = context.is_string() ? parse_json(text(context), false) : Json();
    const Json* listed = &decoded;
    Tree::Kind kind =
        type.starts_with("builtins.") || type.starts_with("collections.") ? Dict : Object;
    if (type == "collections.namedtuple") {
      kind = NamedTuple;
      const Json* fields =
          named_tuples_ != nullptr ? optional(*named_tuples_, text(context).c_str()) : nullptr;
      if (fields != nullptr) listed = &fields->at("field_names");
    } else if (type == "collections.defaultdict") {
      listed = &context.at("dict_context");
    } else if (kind == Object && decoded.is_array() && !decoded.empty() && decoded[0].is_array()) {
      listed = &decoded[0];  // A dataclass lists the fields that are set, then those that are None.
    }
    auto keys = parse_keys(*listed, tree.children.size());
    if (!keys) {
      if (kind == Dict)
        fail(ErrorKind::NotImplemented, "a dict has keys that are not numbers or strings");
      return tree;
    }
    tree.kind = kind;
    tree.keys = *std::move(keys);
    if (kind != Dict) tree.type_name = kind == NamedTuple ? text(context) : type;
    return tree;
  }

  const Json* named_tuples_;
  int leaves_ = 0;
};

Signature parse_signature(const Json& module, const ExportedProgram& program) {
  const Json& call = module.at("module_call_graph").at(0).at("signature");
  TreeParser trees(module);
  const Tree inputs =
      trees.parse(call.at("in_spec"),
                  std::ranges::count(program.input_specs, InputSpec::Kind::User, &InputSpec::kind));
  expect(inputs.children.size() == 2 && inputs.children[0].kind == Tree::Kind::Tuple &&
             inputs.children[1].kind == Tree::Kind::Dict,
         "the pair of args and kwargs");
  Signature signature;
  const Json* names = optional(call, "forward_arg_names");
  for (const Tree& tree : inputs.children[0].children) {
    const size_t position = signature.positional_count++;
    const bool is_named = names != nullptr && position < items(*names).size();
    signature.parameters.push_back(
        {is_named ? text(names->at(position)) : format("args_{}", position), tree});
  }
  const Tree& keywords = inputs.children[1];
  for (size_t i = 0; i < keywords.children.size(); ++i) {
    expect(std::holds_alternative<std::string>(keywords.keys[i]), "the name of a keyword argument");
    signature.parameters.push_back({std::get<std::string>(keywords.keys[i]), keywords.children[i]});
  }
  signature.result = trees.parse(
      call.at("out_spec"),
      std::ranges::count(program.output_specs, OutputSpec::Kind::User, &OutputSpec::kind));
  return signature;
}

/// PyTorch writes "no bound" as null, or as an integer near the limit of int64 or beyond it.
Range parse_range(const Json& json) {
  constexpr double kUnbounded = 0x1p62;
  Range range;
  if (const Json* low = optional(json, "min_val"); low != nullptr && real(*low) > -kUnbounded)
    range.min = integer(*low);
  if (const Json* high = optional(json, "max_val"); high != nullptr && real(*high) < kUnbounded)
    range.max = integer(*high);
  expect(range.min <= range.max, "a range that is not empty");
  return range;
}

/// Such as "2.13.0+cpu". A build may call itself anything, and then counts as the default release.
ops::Release parse_release(std::string_view name) {
  ops::Release release;
  const char* end = name.data() + name.size();
  const auto [dot, error] = std::from_chars(name.data(), end, release.major);
  const bool is_read = error == std::errc() && dot != end &&
                       std::from_chars(dot + 1, end, release.minor).ec == std::errc();
  return is_read ? release : ops::Release();
}

ExportedProgram parse_root(const Json& root) {
  const Json& module = root.at("graph_module");
  ExportedProgram program{.graph = parse_graph(module.at("graph"), 0)};
  for (const Json& spec : items(module.at("signature").at("input_specs")))
    program.input_specs.push_back(parse_input_spec(spec));
  for (const Json& spec : items(module.at("signature").at("output_specs")))
    program.output_specs.push_back(parse_output_spec(spec));
  expect(program.input_specs.size() == program.graph.inputs.size() &&
             program.output_specs.size() == program.graph.outputs.size(),
         "a spec for each input and output");
  program.signature = parse_signature(module, program);
  for (const auto& [symbol, range] : members(root.at("range_constraints")))
    program.ranges[symbol] = parse_range(range);
  const Json* metadata = optional(module, "metadata");
  if (const Json* custom = metadata != nullptr ? optional(*metadata, "custom") : nullptr) {
    const Json notes = parse_json(text(*custom), false);
    if (const Json* names = optional(notes, "wootz_size_names")) names->get_to(program.size_names);
  }
  if (const Json* guards = optional(root, "guards_code")) {
    for (const Json& guard : items(*guards)) program.guards.push_back(text(guard));
  }
  if (const Json* release = optional(root, "torch_version"))
    program.release = parse_release(text(*release));
  return program;
}

/// Refuses another major version. For a newer minor one, it says what wrote the file.
std::optional<std::string> check_version(const Json& root) {
  const Json& version = root.at("schema_version");
  const int64_t major = integer(version.at("major"));
  const int64_t minor = optional(version, "minor") != nullptr ? integer(version.at("minor")) : 0;
  if (major == kSchemaVersion && minor <= kNewestMinorVersion) return std::nullopt;
  const Json* release = optional(root, "torch_version");
  std::string writer = format("PyTorch {} with export schema {}.{}",
                              release != nullptr ? text(*release) : "?", major, minor);
  if (major != kSchemaVersion)
    fail(ErrorKind::NotImplemented, "it is from {}. {}.", writer, kVersionsRead);
  return writer;
}

template <class Read>
auto read_json(std::string_view source, const Read& read) {
  try {
    return read(parse_json(source));
  } catch (const Json::exception& error) {
    // What follows a semicolon quotes the input, which may not be text at all.
    const std::string_view message = error.what();
    fail(ErrorKind::Value, "{}", message.substr(0, message.find(';')));
  }
}

}  // namespace

const Argument& Node::passed(std::string_view parameter) const {
  static const Argument kNone;
  const auto found = std::ranges::find(inputs, parameter, &NamedArgument::name);
  return found == inputs.end() ? kNone : found->argument;
}

ExportedProgram parse_program(std::string_view json) {
  std::optional<std::string> newer_writer;
  try {
    return read_json(json, [&](const Json& root) {
      newer_writer = check_version(root);
      return parse_root(root);
    });
  } catch (const Error& error) {
    if (!newer_writer || error.kind() != ErrorKind::Value) throw;
    fail(ErrorKind::NotImplemented, "it is from {}, and is not understood ({}). {}.", *newer_writer,
         error.what(), kVersionsRead);
  }
}

Payloads parse_payloads(std::string_view json) {
  return read_json(json, [](const Json& root) {
    Payloads payloads;
    for (const auto& [name, config] : members(root.at("config"))) {
      Payload& payload = payloads[name];
      payload = {text(config.at("path_name")), config.at("use_pickle").get<bool>(), {}};
      if (!payload.is_pickled) payload.meta = parse_meta(config.at("tensor_meta"));
    }
    return payloads;
  });
}

}  // namespace wootz::pt2
