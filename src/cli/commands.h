// The commands of the `wootz` program. Each writes its result to stdout, and throws if it fails.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/model.h"
#include "model/options.h"

namespace wootz::cli {

/// What the command line asked for. Each command reads the fields that it has flags for.
struct Request {
  std::vector<std::string> arguments;  // all, as they were given
  std::string model;
  std::string method;
  Options options;
  std::vector<std::string> archives;  // each "METHOD=FILE" or "FILE"
  std::vector<Target> targets;
  std::vector<std::string> inputs;  // each "NAME=FILE" or "FILE"
  std::vector<std::string> sizes;   // each "SYMBOL=VALUE"
  std::string output;
  std::string trace;
  double seconds = 1;
  bool profile = false;
  bool json = false;
  bool onnx = false;
};

void run(const Request& request);
void bench(const Request& request);
void compile(const Request& request);
void inspect(const Request& request);
void list_ops(const Request& request);
void list_devices(const Request& request);

/// The request's model, and its method.
Model open_model(const Request& request);

/// Throws if stdout cannot take the text, as when a disk is full.
void print(const std::string& text);

}  // namespace wootz::cli
