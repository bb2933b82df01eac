// Parses the command line. Exit status: 0 done, 1 failed, 2 wrong usage.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <cstdio>
#include <new>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/python_commands.h"
#include "drivers/registry.h"
#include "os/file_error.h"
#include "os/interrupt.h"

namespace wootz::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

bool is_known_device(const OptionSpec& spec, const Literal& value) {
  if (spec.name != "device") return false;
  const auto& name = std::get<std::string>(value);
  return std::ranges::count(device_kinds(), name.substr(0, name.find(':'))) > 0;
}

void add_option(CLI::App& command, const OptionSpec& spec, Options& options) {
  std::string flag = format("--{}", spec.name);
  std::ranges::replace(flag, '_', '-');
  const auto set = [&spec, &options](const Literal& value) {
    try {
      set_option(options, spec.name, value);
    } catch (const Error& error) {
      // A device that this machine lacks is no fault of the command line.
      if (error.kind() == ErrorKind::NotImplemented || is_known_device(spec, value)) throw;
      throw CLI::ValidationError(error.what());
    }
  };
  const std::string help(spec.help);
  CLI::Option* option = nullptr;
  switch (spec.type) {
    case OptionSpec::Type::Text:
      option = command.add_option_function<std::string>(flag, set, help);
      break;
    case OptionSpec::Type::Integer:
      option = command.add_option_function<int64_t>(flag, set, help);
      break;
    case OptionSpec::Type::Flag:
      option = command.add_flag_function(flag, [set](int64_t count) { set(count > 0); }, help);
      break;
  }
  option->group("Options of the model");
}

CLI::App& add_command(CLI::App& program, Request& request, const std::string& name,
                      const std::string& help, void (*action)(const Request&)) {
  CLI::App& command = *program.add_subcommand(name, help);
  command.add_flag("--json", request.json, "Report in JSON.");
  command.callback([&request, action] { action(request); });
  return command;
}

void add_model(CLI::App& command, Request& request) {
  command.add_option("model", request.model, "A .wootz file, or the output of torch.export.save.")
      ->type_name("FILE")
      ->required();
  command.add_option("--method", request.method, "Which one, if the model has several.")
      ->type_name("NAME");
  for (const OptionSpec& spec : option_specs()) add_option(command, spec, request.options);
}

void add_inputs(CLI::App& command, Request& request) {
  command
      .add_option("-i,--input", request.inputs,
                  "One input from a .npy file, or several by name from a .npz or .safetensors "
                  "file. Repeat it as needed.")
      ->type_name("[NAME=]FILE")
      ->allow_extra_args(false);
}

void declare_compile(CLI::App& program, Request& request) {
  CLI::App& command =
      add_command(program, request, "compile", "Compile a model to a .wootz file.", compile);
  command
      .add_option("model", request.archives,
                  "The output of torch.export.save, or one for each of several methods; or the hub "
                  "name or the folder of a language model.")
      ->type_name("[METHOD=]FILE")
      ->required();
  command.add_option("-o,--output", request.output, "The file to write.")
      ->type_name("FILE")
      ->required();
  const auto set_targets = [&request](const std::vector<std::string>& names) {
    try {
      for (const std::string& name : names) request.targets.push_back(Target::parse(name));
    } catch (const Error& error) {
      throw CLI::ValidationError(error.what());
    }
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--target", set_targets,
          "What to compile for: native, x86-64, x86-64-v2, x86-64-v3, x86-64-v4, aarch64, opencl, "
          "or CUDA's, such as sm_80. "
          "Repeat it as needed. Default: a set that runs on any CPU of this architecture, and on "
          "GPUs like --device.")
      ->type_name("TARGET")
      ->allow_extra_args(false);
  // The Python package reads these.
  const std::string group = "Options of a language model";
  command.add_option("--cache-dtype", "float32, float16 or int8: the storage of keys and values.")
      ->group(group);
  command.add_option("--revision", "A branch, a tag or a commit on the hub.")->group(group);
  command.add_flag("--trust-remote-code")
      ->description("Run the code that comes with the model.")
      ->group(group);
  command.add_flag("--allow-pickle")->description("Read pickled weights.")->group(group);
  command.callback([&request, &command, group] {
    if (request.archives.size() == 1 && names_language_model(request.archives[0])) {
      hand_to_python("text", request.arguments);
    }
    for (const CLI::Option* option : command.get_options()) {
      if (option->get_group() != group || option->count() == 0) continue;
      throw CLI::ValidationError(format("{} is for language models", option->get_name()));
    }
    compile(request);
  });
  for (const OptionSpec& spec : option_specs()) {
    if (spec.name != "target" && spec.name != "mmap") add_option(command, spec, request.options);
  }
}

void declare_commands(CLI::App& program, Request& request) {
  CLI::App& running = add_command(program, request, "run", "Run a model once.", run);
  add_model(running, request);
  add_inputs(running, request);
  running.add_option("-o,--output", request.output, "Save to a .npz, .safetensors or .npy file.")
      ->type_name("FILE");

  CLI::App& timing =
      add_command(program, request, "bench", "Time a model. Inputs not given are made up.", bench);
  add_model(timing, request);
  add_inputs(timing, request);
  timing
      .add_option("--size", request.sizes,
                  "A dynamic size of the made-up inputs, such as s0=8. Default: the example's.")
      ->type_name("SYMBOL=N")
      ->allow_extra_args(false);
  timing.add_option("--seconds", request.seconds, "How long to go on calling it. Default: 1.")
      ->check(CLI::Range(0.0, 86400.0).description(""));
  timing.add_flag("--profile", request.profile, "Time each kernel too.");
  timing
      .add_option("--trace", request.trace,
                  "Save a Chrome trace of a few more calls, for Perfetto.")
      ->type_name("FILE");

  declare_compile(program, request);
  program.add_subcommand("chat", "Talk to a language model.");
  program.add_subcommand("serve", "Serve language and embedding models by OpenAI's protocol.");
  add_model(add_command(program, request, "inspect",
                        "Show a model's inputs, outputs, kernels and memory, or what in it is "
                        "unsupported. Check all of a .wootz file.",
                        inspect),
            request);
  add_command(program, request, "devices", "List the devices, and say why a kind has none.",
              list_devices);
  add_command(program, request, "ops", "List the operators that Wootz supports.", list_ops)
      .add_flag("--onnx", request.onnx, "List those of ONNX, not those of PyTorch.");
}

/// CLI11 would say only that a command is required.
void reject_unknown_command(CLI::App& program, const std::string& word) {
  const std::vector<CLI::App*> commands = program.get_subcommands({});
  const auto name_of = [](const CLI::App* command) { return command->get_name(); };
  if (word.starts_with('-') || std::ranges::count(commands, word, name_of) > 0) return;
  throw CLI::ValidationError(
      format("{}; the commands are {}",
             word.empty() ? "no command is given" : format("unknown command '{}'", word),
             join(commands, ", ", name_of)));
}

/// CLI11 would list the words that it has left over, backwards, and not what it takes instead.
std::string describe_leftovers(const CLI::App& command) {
  std::vector<std::string> flags;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) flags.push_back("--" + name);
  }
  const std::vector<std::string> words = command.remaining();
  const auto flag = std::ranges::find_if(
      words, [](const std::string& word) { return word.starts_with('-') && word != "--"; });
  return format("{}; the flags are {}",
                flag != words.end() ? format("unknown flag '{}'", *flag)
                                    : format("'{}' follows no flag", join(words, " ")),
                join(flags));
}

int report_wrong_usage(const CLI::App& program, const CLI::ParseError& error) {
  const std::vector<CLI::App*> chosen = program.get_subcommands();
  const std::string command = chosen.empty() ? "" : " " + chosen[0]->get_name();
  const bool has_leftovers = !chosen.empty() && chosen[0]->remaining_size() > 0;
  const std::string message = has_leftovers ? describe_leftovers(*chosen[0]) : error.what();
  std::fprintf(stderr, "wootz: %s\nSee `wootz%s --help`.\n", message.c_str(), command.c_str());
  return kWrongUsage;
}

int parse_and_run(int argc, char** argv) {
  // It lets long work report. Ctrl-C simply ends the process, which leaves no part of a file.
  const InterruptScope attended([] { return false; });
  Request request{.arguments = {argv + 1, argv + argc}};
  if (argc > 1 && request.arguments[0] == "chat") hand_to_python("text", request.arguments);
  if (argc > 1 && request.arguments[0] == "serve") hand_to_python("serve", request.arguments);
  CLI::App program("Compiles PyTorch exports to native code and runs them.", "wootz");
  program.set_version_flag("--version", "wootz " WOOTZ_VERSION);
  program.require_subcommand(1);
  declare_commands(program, request);
  try {
    reject_unknown_command(program, argc > 1 ? argv[1] : "");
    program.parse(argc, argv);
  } catch (const CLI::Success& asked_for_help) {
    return program.exit(asked_for_help);
  } catch (const CLI::ParseError& error) {
    return report_wrong_usage(program, error);
  }
  return 0;
}

}  // namespace

void print(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw FileError("write", "standard output");
  }
}

}  // namespace wootz::cli

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // a limit on file size is then an error like any full disk
  try {
    return wootz::cli::parse_and_run(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("wootz: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "wootz: %s\n", error.what());
  }
  return wootz::cli::kFailed;
}
