// The numbers of the fields are those of onnx.proto.
#include "import/onnx/model.h"

#include <array>
#include <bit>
#include <protozero/exception.hpp>
#include <protozero/pbf_reader.hpp>

#include "base/error.h"

namespace wootz::onnx {
namespace {

using Wire = protozero::pbf_wire_type;

/// The field that a message is at. Each getter takes it, and checks its wire type.
class Field {
 public:
  explicit Field(protozero::pbf_reader& reader) : reader_(reader) {}

  uint32_t number() const { return reader_.tag(); }
  void skip() const { reader_.skip(); }
  Text text() const {
    expect(Wire::length_delimited);
    const protozero::data_view view = reader_.get_view();
    return {view.data(), view.size()};
  }
  int64_t integer() const {
    expect(Wire::varint);
    return reader_.get_int64();
  }
  Text domain() const {
    const Text name = text();
    return name == "ai.onnx" ? Text() : name;
  }

  /// Appends the items of a repeated field, packed or not. Floats give their bits.
  template <class Item>
  void append(std::vector<Item>& items, Wire type) const {
    const bool is_packed = reader_.wire_type() == Wire::length_delimited;
    if (!is_packed) expect(type);
    const auto add = [&](const auto& range) {
      for (const auto item : range) items.push_back(static_cast<Item>(item));
    };
    if (type == Wire::varint) {
      is_packed ? add(reader_.get_packed_int64()) : add(std::array{reader_.get_int64()});
    } else if (type == Wire::fixed32) {
      is_packed ? add(reader_.get_packed_fixed32()) : add(std::array{reader_.get_fixed32()});
    } else {
      is_packed ? add(reader_.get_packed_fixed64()) : add(std::array{reader_.get_fixed64()});
    }
  }

 private:
  void expect(Wire type) const {
    if (reader_.wire_type() != type) throw protozero::unknown_pbf_wire_type_exception();
  }

  protozero::pbf_reader& reader_;
};

class Parser {
 public:
  explicit Parser(Text file) : file_(file) {}

  Model model() {
    Model model;
    bool has_graph = false;
    read(file_, "the model", [&](const Field& x) {
      switch (x.number()) {
        case 2: model.producer = x.text(); break;
        case 4: model.domain = x.text(); break;
        case 5: model.version = x.integer(); break;
        case 6: model.description = x.text(); break;
        case 7:
          model.graph = graph(x.text());
          has_graph = true;
          break;
        case 8: model.opsets.push_back(opset(x.text())); break;
        case 14: model.metadata.push_back(entry(x.text())); break;
        case 25: model.functions.push_back(function(x.text())); break;
        default: x.skip();
      }
    });
    if (!has_graph || model.opsets.empty()) {
      fail(ErrorKind::Value, "it has no {}, so it is cut short or no ONNX model",
           has_graph ? "opset" : "graph");
    }
    return model;
  }

 private:
  template <class Visit>
  void read(Text message, Text what, const Visit& visit) {
    constexpr int kMessagesInGraph = 3;
    if (++depth_ > kMessagesInGraph * kMostDepth)
      fail(ErrorKind::Value, "its graphs are nested more than {} deep", kMostDepth);
    protozero::pbf_reader reader(message.data(), message.size());
    const char* place = message.data();
    try {
      for (; reader.next(); place = reader.data().data()) visit(Field(reader));
    } catch (const protozero::exception&) {
      fail(ErrorKind::Value, "it is damaged or cut short: a field of {} at byte {} cannot be read",
           what, place - file_.data());
    }
    --depth_;
  }

  std::pair<Text, int64_t> opset(Text message) {
    std::pair<Text, int64_t> opset;
    read(message, "an opset", [&](const Field& x) {
      switch (x.number()) {
        case 1: opset.first = x.domain(); break;
        case 2: opset.second = x.integer(); break;
        default: x.skip();
      }
    });
    return opset;
  }

  std::pair<Text, Text> entry(Text message) {
    std::pair<Text, Text> entry;
    read(message, "an entry", [&](const Field& x) {
      switch (x.number()) {
        case 1: entry.first = x.text(); break;
        case 2: entry.second = x.text(); break;
        default: x.skip();
      }
    });
    return entry;
  }

  StoredTensor tensor(Text message) {
    StoredTensor tensor;
    read(message, "a tensor", [&](const Field& x) {
      switch (x.number()) {
        case 1: x.append(tensor.shape, Wire::varint); break;
        case 2: tensor.type = static_cast<int>(x.integer()); break;
        case 4: x.append(tensor.numbers, Wire::fixed32); break;
        case 5:
        case 7:
        case 11: x.append(tensor.numbers, Wire::varint); break;
        case 8: tensor.name = x.text(); break;
        case 9: tensor.raw = x.text(); break;
        case 10: x.append(tensor.numbers, Wire::fixed64); break;
        case 13: tensor.external.push_back(entry(x.text())); break;
        case 14: tensor.is_external = x.integer() == 1; break;
        default: x.skip();
      }
    });
    return tensor;
  }

  std::vector<Dimension> shape(Text message) {
    std::vector<Dimension> shape;
    read(message, "a shape", [&](const Field& x) {
      if (x.number() != 1) return x.skip();
      Dimension& dimension = shape.emplace_back();
      read(x.text(), "a dimension", [&](const Field& y) {
        switch (y.number()) {
          case 1: dimension.size = y.integer(); break;
          case 2: dimension.name = y.text(); break;
          default: y.skip();
        }
      });
    });
    return shape;
  }

  /// The outermost kind stays, with the innermost element type and shape.
  void type(Text message, ValueInfo& info) {
    using enum ValueInfo::Kind;
    read(message, "a type", [&](const Field& x) {
      const uint32_t number = x.number();
      const auto kind = number == 1   ? Tensor
                        : number == 4 ? Sequence
                        : number == 9 ? Optional
                                      : Other;
      if (number == 6) return x.skip();
      if (info.kind == Unknown) info.kind = kind;
      if (kind == Other) return x.skip();
      read(x.text(), "a type", [&](const Field& y) {
        if (y.number() == 1 && kind != Tensor) return type(y.text(), info);
        switch (y.number()) {
          case 1: info.type = static_cast<int>(y.integer()); break;
          case 2: info.shape = shape(y.text()); break;
          default: y.skip();
        }
      });
    });
  }

  ValueInfo value_info(Text message) {
    ValueInfo info;
    read(message, "an input or output", [&](const Field& x) {
      switch (x.number()) {
        case 1: info.name = x.text(); break;
        case 2: type(x.text(), info); break;
        default: x.skip();
      }
    });
    return info;
  }

  Attribute attribute(Text message) {
    Attribute attribute;
    std::vector<uint32_t> floats;
    read(message, "an attribute", [&](const Field& x) {
      switch (x.number()) {
        case 1: attribute.name = x.text(); break;
        case 2:
        case 7: x.append(floats, Wire::fixed32); break;
        case 3:
        case 8: x.append(attribute.integers, Wire::varint); break;
        case 4:
        case 9: attribute.texts.push_back(x.text()); break;
        case 5: attribute.tensor = std::make_shared<const StoredTensor>(tensor(x.text())); break;
        case 6: attribute.graph = std::make_shared<const Graph>(graph(x.text())); break;
        case 21: attribute.reference = x.text(); break;
        default: x.skip();
      }
    });
    for (const uint32_t bits : floats) attribute.reals.push_back(std::bit_cast<float>(bits));
    return attribute;
  }

  Node node(Text message) {
    Node node;
    read(message, "a node", [&](const Field& x) {
      switch (x.number()) {
        case 1: node.inputs.push_back(x.text()); break;
        case 2: node.outputs.push_back(x.text()); break;
        case 3: node.name = x.text(); break;
        case 4: node.op = x.text(); break;
        case 5: node.attributes.push_back(attribute(x.text())); break;
        case 7: node.domain = x.domain(); break;
        case 8: node.overload = x.text(); break;
        default: x.skip();
      }
    });
    return node;
  }

  Graph graph(Text message) {
    Graph graph;
    read(message, "a graph", [&](const Field& x) {
      switch (x.number()) {
        case 1: graph.nodes.push_back(node(x.text())); break;
        case 2: graph.name = x.text(); break;
        case 5: graph.initializers.push_back(tensor(x.text())); break;
        case 10: graph.description = x.text(); break;
        case 11: graph.inputs.push_back(value_info(x.text())); break;
        case 12: graph.outputs.push_back(value_info(x.text())); break;
        case 15: graph.has_sparse_initializers = true; [[fallthrough]];
        default: x.skip();
      }
    });
    return graph;
  }

  Function function(Text message) {
    Function function;
    read(message, "a function", [&](const Field& x) {
      switch (x.number()) {
        case 1: function.name = x.text(); break;
        case 4: function.body.inputs.push_back({.name = x.text()}); break;
        case 5: function.body.outputs.push_back({.name = x.text()}); break;
        case 7: function.body.nodes.push_back(node(x.text())); break;
        case 9: function.opsets.push_back(opset(x.text())); break;
        case 10: function.domain = x.domain(); break;
        case 11: function.defaults.push_back(attribute(x.text())); break;
        case 13: function.overload = x.text(); break;
        default: x.skip();
      }
    });
    return function;
  }

  Text file_;
  int depth_ = 0;
};

}  // namespace

Model parse_model(Text bytes) { return Parser(bytes).model(); }

}  // namespace wootz::onnx
