// A compiled model: its methods, how their arguments map to Programs, and its state.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "device/buffer.h"
#include "execute/executable.h"
#include "formats/wootz_file.h"
#include "program/program.h"
#include "program/signature.h"

namespace wootz {

/// The name of a model's only method, and the one that a model with several is called by.
inline constexpr std::string_view kDefaultMethod = "forward";

/// Where a Model gets the Programs that it saves.
struct ProgramSource {
  /// The methods for those targets or, if there are none, for the usual ones.
  std::function<std::vector<Method>(std::span<const Target> targets)> methods_for;
  /// Whether that takes a compilation.
  bool compiles = false;
};

/// The position of a method's buffer in the state of all methods, to which it is added if its name
/// is new. Throws if the name stands for other contents.
size_t merge_state(std::vector<StateSpec>& state, const StateSpec& spec, const std::string& method);

/// A handle to one method of a model. Copies share everything, the state too.
///
/// Any number of threads may call it. If it has state, the calls of all its methods take turns.
class Model {
 public:
  /// Each method runs its first Program. State of one name is one buffer.
  Model(std::vector<Method> methods, int threads, ProgramSource source,
        const Device& device = Device::cpu());
  /// One that cannot be saved for other targets.
  Model(Program program, Signature signature, int threads, const Device& device = Device::cpu());

  std::span<const std::string> method_names() const;
  Model method(std::string_view name) const;
  /// False if there are several methods and none is the default. What needs one then throws.
  bool has_method() const { return method_ != nullptr; }
  const std::string& method_name() const;

  const Executable& executable() const;
  const Program& program() const { return executable().program(); }
  const Signature& signature() const;
  int threads() const;
  const Device& device() const;
  /// What the caller passes: the Program's inputs without the state.
  std::span<const TensorSpec> inputs() const;
  std::span<const TensorSpec> outputs() const;

  /// Takes `inputs` and `outputs` as `Executable::run` does, and updates the state. On a GPU, new
  /// outputs are on the device if the first tensor argument is, and otherwise on the host.
  void run(std::span<const Buffer> inputs, std::span<Buffer> outputs,
           std::vector<LaunchTiming>* timings = nullptr,
           const GiveUpInput* give_up = nullptr) const;
  /// The same for the caller's memory. A steady call on the CPU allocates nothing.
  void run(std::span<const TensorView> inputs, std::span<const TensorView> outputs) const;
  /// Checks the inputs without reading them. Throws if a shape depends on their values.
  std::vector<Sizes> output_shapes(std::span<const TensorView> inputs) const;
  /// Throws unless a call takes that many.
  void require_input_count(size_t count) const;

  /// The live buffers of all methods, on the device. They stay the same Buffers for good.
  std::span<const Buffer> state() const;
  const std::string& state_name(size_t i) const;
  /// Restores the state that was exported.
  void reset() const;
  /// A model with the exported state that shares this one's code and weights.
  Model clone() const;
  /// As `clone`, with a copy of the present state.
  Model snapshot() const;

  /// Writes all methods, with the exported state, atomically.
  void save(const std::string& path, std::span<const Target> targets) const;
  /// A .wootz file of the targets that need no further compilation.
  std::vector<std::byte> to_bytes() const;

 private:
  struct LoadedMethod;
  struct Shared;
  struct State;

  const LoadedMethod& chosen() const;

  std::shared_ptr<const Shared> shared_;
  std::shared_ptr<State> state_;
  const LoadedMethod* method_ = nullptr;
};

}  // namespace wootz
