// Recurrent layers and their cells.
#include "aten/call.h"
#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/contraction.h"
#include "tensor/iteration.h"

namespace wootz::ops {
namespace {

enum class Cell : uint8_t { Tanh, Relu, Gru, Lstm };

/// The weights that act on the hidden state.
struct Recurrence {
  Tensor weight;
  MaybeTensor bias;
  MaybeTensor projection;
};

/// The next state, hidden part first. `input` has been through its own weights already.
Tensors step(Cell cell, Tensor input, const Tensors& state, const Recurrence& recurrence) {
  const Tensor hidden = linear(state[0], recurrence.weight, recurrence.bias);
  if (cell == Cell::Tanh) return {tanh(input + hidden)};
  if (cell == Cell::Relu) return {maximum(input + hidden, 0)};
  const int64_t count = cell == Cell::Gru ? 3 : 4;
  const auto gate = [&](Tensor all, int index) {
    return all.unflatten(-1, {count, floor_div(all.size(-1), count)}).select(-2, index);
  };
  const auto summed = [&](int index) { return gate(input, index) + gate(hidden, index); };
  if (cell == Cell::Gru) {
    const Tensor candidate = tanh(gate(input, 2) + sigmoid(summed(0)) * gate(hidden, 2));
    return {(state[0] - candidate) * sigmoid(summed(1)) + candidate};
  }
  const Tensor memory = sigmoid(summed(1)) * state[1] + sigmoid(summed(0)) * tanh(summed(2));
  const Tensor output = sigmoid(summed(3)) * tanh(memory);
  return {recurrence.projection ? linear(output, *recurrence.projection, std::nullopt) : output,
          memory};
}

/// Runs a cell along axis 0 of `inputs`. Gives every hidden state, and leaves the last in `state`.
Tensor run_sequence(Cell cell, Tensor inputs, Tensors& state, const Recurrence& recurrence,
                    bool backwards) {
  const Sym length = inputs.size(0);
  Shape history = state[0].shape();
  history.insert(history.begin(), length);
  Tensors carried = state;
  carried.push_back(full(inputs.graph(), inputs.dtype(), history, 0));
  Tensors given{inputs, recurrence.weight};
  if (recurrence.bias) given.push_back(*recurrence.bias);
  if (recurrence.projection) given.push_back(*recurrence.projection);

  const auto advance = [&](Tensor number, const Tensors& last, const Tensors& fixed) {
    const Recurrence inner{fixed[1], recurrence.bias ? MaybeTensor(fixed[2]) : std::nullopt,
                           recurrence.projection ? MaybeTensor(fixed.back()) : std::nullopt};
    const Tensor time = backwards ? number.number(length - 1) - number : number;
    Tensors next = step(cell, take_slices(fixed[0], 0, time), last, inner);
    for (size_t i = 0; i < next.size(); ++i) next[i] = next[i].broadcast_to(last[i].shape());
    next.push_back(Selection::slices(last.back(), 0, time).write(last.back(), next[0]));
    return next;
  };
  carried = iterate(inputs.number(length), carried, given, advance);
  state.assign(carried.begin(), carried.end() - 1);
  return carried.back();
}

template <Cell Kind>
Tensors layers(Tensor x, const Tensors& initial, const Tensors& parameters, bool has_biases,
               int64_t layer_count, double dropout, bool training, bool bidirectional,
               bool batch_first) {
  require(x.rank() == 3 && initial.size() == (Kind == Cell::Lstm ? 2 : 1),
          "expected a batch of sequences, and their first state");
  const int64_t directions = bidirectional ? 2 : 1;
  const int64_t runs = unrolled_count(layer_count) * directions;
  const int64_t plain = has_biases ? 4 : 2;
  const bool projects = std::ssize(parameters) == runs * (plain + 1);
  require(runs > 0 && (projects || std::ssize(parameters) == runs * plain),
          "the parameters do not fit the layers");

  if (batch_first) x = x.transpose(0, 1);
  std::vector<Tensors> last_states(initial.size());
  Tensors outputs;
  for (int64_t run = 0; run < runs; ++run) {
    if (run > 0 && run % directions == 0)
      x = call(x.graph(), "aten.dropout.default", {{x}, {Tensor(dropout)}, {Tensor(training)}})[0];
    const auto own = std::span(parameters).subspan(run * (plain + (projects ? 1 : 0)));
    const auto if_present = [&](bool present, int64_t i) {
      return present ? MaybeTensor(own[i]) : std::nullopt;
    };
    Tensors state;
    for (const Tensor part : initial) state.push_back(part.select(0, checked_index(part, 0, run)));
    outputs.push_back(run_sequence(Kind, linear(x, own[0], if_present(has_biases, 2)), state,
                                   {own[1], if_present(has_biases, 3), if_present(projects, plain)},
                                   run % directions == 1));
    for (size_t i = 0; i < state.size(); ++i) last_states[i].push_back(state[i]);
    if (std::ssize(outputs) == directions) x = concat(std::exchange(outputs, {}), -1);
  }
  Tensors results{batch_first ? x.transpose(0, 1) : x};
  for (const Tensors& states : last_states) results.push_back(stack(states, 0));
  return results;
}

template <Cell Kind>
Tensors layers_of_one_state(Tensor x, Tensor initial, const Tensors& parameters, bool has_biases,
                            int64_t layer_count, double dropout, bool training, bool bidirectional,
                            bool batch_first) {
  return layers<Kind>(x, {initial}, parameters, has_biases, layer_count, dropout, training,
                      bidirectional, batch_first);
}

template <Cell Kind>
Tensors cell(Tensor x, Tensor state, Tensor input_weight, Tensor weight, MaybeTensor input_bias,
             MaybeTensor bias) {
  return step(Kind, linear(x, input_weight, input_bias), {state}, {weight, bias, std::nullopt});
}

Tensors lstm_cell(Tensor x, const Tensors& state, Tensor input_weight, Tensor weight,
                  MaybeTensor input_bias, MaybeTensor bias) {
  require(state.size() == 2, "the state must be two tensors");
  return step(Cell::Lstm, linear(x, input_weight, input_bias), state, {weight, bias, std::nullopt});
}

}  // namespace

void declare_recurrent(Family& ops) {
  using enum Cell;
  using enum Compute;
  const auto weights = [](int rows) {
    return format("t({0}, 4) / 8, t({0}, 3) / 8, t({0}) / 8, t({0}) / 8", rows);
  };
  const auto one_layer = [&](int rows) {
    return format("t(5, 2, 4), t(1, 2, 3), [{}], True, 1, 0.0, False, False, False", weights(rows));
  };
  const auto one_step = [&](int rows) { return format("t(2, 4), t(2, 3), {}", weights(rows)); };
  ops.add(
      "lstm.input(Tensor input, Tensor[] hx, Tensor[] params, bool has_biases, int num_layers, "
      "float dropout, bool train, bool bidirectional, bool batch_first) -> (Tensor, Tensor, "
      "Tensor)",
      Widened, layers<Lstm>,
      format("t(2, 5, 4), [t(2, 2, 3), t(2, 2, 3)], [{0}, {0}], True, 1, 0.0, False, True, True",
             weights(12)));
  ops.add(
      "gru.input(Tensor input, Tensor hx, Tensor[] params, bool has_biases, int num_layers, float "
      "dropout, bool train, bool bidirectional, bool batch_first) -> (Tensor, Tensor)",
      Widened, layers_of_one_state<Gru>, one_layer(9));
  ops.add(
      "rnn_tanh.input(Tensor input, Tensor hx, Tensor[] params, bool has_biases, int num_layers, "
      "float dropout, bool train, bool bidirectional, bool batch_first) -> (Tensor, Tensor)",
      Widened, layers_of_one_state<Tanh>, one_layer(3));
  ops.add(
      "rnn_relu.input(Tensor input, Tensor hx, Tensor[] params, bool has_biases, int num_layers, "
      "float dropout, bool train, bool bidirectional, bool batch_first) -> (Tensor, Tensor)",
      Widened, layers_of_one_state<Relu>, one_layer(3));
  ops.add(
      "lstm_cell(Tensor input, Tensor[] hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? "
      "b_hh=None) -> (Tensor, Tensor)",
      Widened, lstm_cell, format("t(2, 4), [t(2, 3), t(2, 3)], {}", weights(12)));
  ops.add(
      "gru_cell(Tensor input, Tensor hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? "
      "b_hh=None) -> Tensor",
      Widened, cell<Gru>, one_step(9));
  ops.add(
      "rnn_tanh_cell(Tensor input, Tensor hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? "
      "b_hh=None) -> Tensor",
      Widened, cell<Tanh>, one_step(3));
  ops.add(
      "rnn_relu_cell(Tensor input, Tensor hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? "
      "b_hh=None) -> Tensor",
      Widened, cell<Relu>, one_step(3));
}

}  // namespace wootz::ops
