// What `wootz.text` is built on. That package checks the types of what it passes here.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "api/compile_decoder.h"
#include "bindings.h"
#include "conversions.h"
#include "device/storage.h"
#include "device/stream.h"
#include "generate/scheduler.h"
#include "generate/sequence.h"
#include "interruptible.h"
#include "os/build_id.h"
#include "os/disk_cache.h"
#include "os/open_file.h"
#include "tensors.h"

namespace wootz::python {
namespace {

using TracedMethod = std::tuple<std::string, std::string, nb::dict>;

Model compile_traced(const std::vector<TracedMethod>& traced, int64_t context_length,
                     int64_t token_count, nb::handle cache_dtype, std::vector<int64_t> start,
                     const std::vector<std::pair<std::string, nb::bytes>>& attachments,
                     const Options& options) {
  const StreamScope synchronous(Device::cpu().default_stream());
  DecoderSettings settings{context_length, token_count, std::nullopt, std::move(start)};
  if (!cache_dtype.is_none()) settings.cache_dtype = to_dtype(cache_dtype);
  for (const auto& [name, bytes] : attachments) {
    const Buffer data(DType::UInt8, {static_cast<int64_t>(bytes.size())});
    std::memcpy(data.data(), bytes.data(), bytes.size());
    settings.attachments.push_back({name, data});
  }
  std::vector<ImportedMethod> methods;
  for (const auto& [name, program, constants] : traced) {
    methods.push_back({name, import_json(program, [&](const std::string& constant) {
                         return to_tensor(constants[constant.c_str()], constant).buffer;
                       })});
  }
  return interruptible([&] { return compile_decoder(std::move(methods), settings, options); });
}

/// The caller knows that the tensor lies in a mapping whose pages all come back from its file.
Buffer mirror_of_file(nb::handle tensor) {
  const Buffer given = to_tensor(tensor, "tensor").buffer;
  const Storage& storage = *given.storage();
  return {std::make_shared<Storage>(Storage::Foreign{.memory = storage.memory(),
                                                     .bytes = storage.bytes(),
                                                     .owner = given.storage(),
                                                     .read_only = true,
                                                     .mirrors_file = true}),
          given.bit_offset(), given.dtype(), given.shape(), given.strides()};
}

nb::object attachment_of(const Decoder& decoder, const std::string& wanted) {
  for (const auto& [name, data] : decoder.model().signature().attachments) {
    if (name == wanted) return nb::bytes(data.data(), data.size_in_bytes());
  }
  return nb::none();
}

nb::object extend(Sequence& sequence, const std::vector<int64_t>& ids) {
  const Buffer logits = interruptible([&] {
    const int64_t count = sequence.decoder().logit_count();
    Buffer result(DType::Float32, {count});
    sequence.extend(ids, {reinterpret_cast<float*>(result.data()), static_cast<size_t>(count)});
    return result;
  });
  return tensor_to_python(logits, TensorKind::NumPy);
}

GenerationRequest request_of(const nb::dict& given) {
  GenerationRequest request;
  const auto take = [&]<class Field>(const char* name, Field& field) {
    if (given.contains(name)) field = nb::cast<Field>(given[name]);
  };
  take("prompt", request.prompt);
  take("max_new_tokens", request.max_new_tokens);
  take("min_new_tokens", request.min_new_tokens);
  take("eos_token_id", request.end_tokens);
  take("begin_suppress_tokens", request.not_first);
  take("prompt_lookup_num_tokens", request.draft_tokens);
  take("logprobs", request.logprobs);
  SamplingOptions& sampling = request.sampling;
  take("temperature", sampling.temperature);
  take("top_k", sampling.top_k);
  take("top_p", sampling.top_p);
  take("min_p", sampling.min_p);
  take("repetition_penalty", sampling.repetition_penalty);
  take("presence_penalty", sampling.presence_penalty);
  take("frequency_penalty", sampling.frequency_penalty);
  take("no_repeat_ngram_size", sampling.no_repeat_ngram_size);
  take("seed", sampling.seed);
  std::vector<std::pair<std::vector<Token>, float>> biases;
  take("sequence_bias", biases);
  for (auto& [tokens, bias] : biases) sampling.biases.push_back({std::move(tokens), bias});
  return request;
}

nb::object exception_of(const std::exception_ptr& error) {
  set_python_error(error);
  return nb::borrow(nb::python_error().value());
}

/// Each event is (request, token, reason to finish, log-probabilities, error).
nb::list step(Scheduler& scheduler) {
  nb::list events;
  for (const GenerationEvent& event : interruptible([&] { return scheduler.step(); })) {
    nb::list logprobs;
    for (const auto& [token, logprob] : event.logprobs) {
      logprobs.append(nb::make_tuple(token, logprob));
    }
    const char* reason = event.finish == Finish::NotYet   ? ""
                         : event.finish == Finish::Length ? "length"
                                                          : "stop";
    events.append(nb::make_tuple(event.request, event.token, reason, logprobs,
                                 event.error != nullptr ? exception_of(event.error) : nb::none()));
  }
  return events;
}

void bind_engine(nb::module_& module) {
  nb::class_<Decoder>(module, "Decoder", "A compiled language model, with its cache.")
      .def(nb::init<const Model&, std::optional<int64_t>>(), nb::arg("model"),
           nb::arg("max_cache_bytes").none())
      .def_prop_ro("context_length", &Decoder::context_length)
      .def_prop_ro("token_count", &Decoder::token_count)
      .def_prop_ro("cache_bytes", &Decoder::cache_bytes)
      .def(
          "check_tokens",
          [](const Decoder& self, const std::vector<int64_t>& ids) { self.checked_tokens(ids, 0); },
          nb::arg("ids"))
      .def("attachment", attachment_of, nb::arg("name"));

  nb::class_<Sequence>(module, "TokenSequence", "Tokens, and what a Decoder has computed of them.")
      .def(nb::init<std::shared_ptr<Decoder>>(), nb::arg("decoder"))
      .def("extend", extend, nb::arg("ids"))
      .def("truncate",
           [](Sequence& self, int64_t length) { interruptible([&] { self.truncate(length); }); })
      .def("fork", [](const Sequence& self) { return interruptible([&] { return self.fork(); }); })
      .def("length",
           [](const Sequence& self) { return interruptible([&] { return self.length(); }); })
      .def("tokens",
           [](const Sequence& self) { return interruptible([&] { return self.tokens(); }); });

  nb::class_<Scheduler>(module, "Scheduler", "Generates for many requests at once.")
      .def(nb::init<std::shared_ptr<Decoder>>(), nb::arg("decoder"))
      .def("add",
           [](Scheduler& self, const nb::dict& given) {
             GenerationRequest request = request_of(given);
             return interruptible([&] { return self.add(std::move(request)); });
           })
      .def("cancel", &Scheduler::cancel, ReleaseGil())
      .def("allow",
           [](Scheduler& self, int64_t request, const nb::bytes& mask) {
             std::vector<uint32_t> words(mask.size() / sizeof(uint32_t));
             std::memcpy(words.data(), mask.data(), words.size() * sizeof(uint32_t));
             without_gil([&] { self.allow(request, std::move(words)); });
           })
      .def("forget_prefixes", &Scheduler::forget_prefixes, ReleaseGil())
      .def("step", step);
}

}  // namespace

void bind_text(nb::module_& module) {
  bind_engine(module);
  module.def("compile_decoder", compile_traced, nb::arg("methods"), nb::arg("context_length"),
             nb::arg("token_count"), nb::arg("cache_dtype").none(), nb::arg("start"),
             nb::arg("attachments"), nb::arg("options"));
  module.def("mirror_of_file", mirror_of_file, nb::arg("tensor"));
  module.def("release_pages", [](const Buffer& buffer) { buffer.release_pages(); });
  module.def("is_wootz_file", [](const nb::bytes& path) {
    return is_wootz_file(OpenFile(std::string(path.c_str(), path.size())).start());
  });
  module.def("cache_directory", [] {
    const std::string path = default_cache_directory();
    return nb::bytes(path.data(), path.size());
  });
  module.def("build_id", [] { return nb::bytes(build_id().data(), build_id().size()); });
}

}  // namespace wootz::python
