#include <iostream>
#include <limits>

#include "runtime/inference/prompt.h"
#include "runtime/inference/sampling.h"
#include "tools/arguments.h"
#include "utils/files.h"
#include "utils/standard_streams.h"

namespace braid {
namespace {

struct SampleRequest {
  std::string prompt;
  int64_t tokens;
  Sampling sampling;
  std::optional<std::string> logits_file;
};

cxxopts::Options sample_options() {
  cxxopts::Options options(
      "braid sample",
      "Continues a prompt with the model in a run, checkpoint or Hugging Face folder. A\n"
      "byte-level model takes and gives text, and any other token ids.\n\nExamples:\n"
      "  braid sample runs/tiny --prompt 'The layout' --temperature 0.7\n");
  auto add = options.add_options();
  add("prompt", "text, or ids such as '15496 11'", text_value(), "TEXT");
  add("max-tokens", "how many to add, unless the model ends its text first", text_value("200"),
      "N");
  add("temperature", "0 always takes the likeliest token", text_value("0.8"), "T");
  add("top-k", "draw among the K likeliest; 0: among all", text_value("40"), "K");
  add("seed", "the same one gives the same sample", text_value("0"), "N");
  add("device", "cpu, cuda, or auto for a GPU if there is one", text_value("auto"), "NAME");
  add("logits", "also write the logits after each token, as safetensors", text_value(), "FILE");
  return options;
}

SampleRequest read_request(const cxxopts::ParseResult& flags) {
  const auto text = [&](const char* name) {
    return flags.count(name) > 0 ? std::optional(flags[name].as<std::string>()) : std::nullopt;
  };
  const auto whole = [&](const std::string& name, int least) {
    return whole_number("--" + name, flags[name].as<std::string>(), least,
                        std::numeric_limits<int>::max());
  };
  return {text("prompt").value_or(""),
          whole("max-tokens", 1),
          {real_number("--temperature", flags["temperature"].as<std::string>(), 0, 1000),
           whole("top-k", 0), static_cast<uint64_t>(whole("seed", 0))},
          text("logits")};
}

void write_logits(const std::string& file, const at::Tensor& logits) {
  std::string bytes = safetensors_header({{"logits", at::kFloat, logits.sizes().vec()}});
  replace_file(with_home(file),
               bytes.append(static_cast<const char*>(logits.const_data_ptr()), logits.nbytes()));
}

void print_sample(const SavedModel& saved, at::Device device, const SampleRequest& request) {
  TensorReader reader(saved.manifest.index);
  reader.open_all_files();
  TokenSpeller speller(saved.read_tokenizer(reader), saved.model.vocab, saved.model.end_of_text);
  const std::vector<int64_t> prompt = speller.read_prompt(request.prompt);
  const int64_t context =
      std::min(saved.model.positions.value_or(1), std::ssize(prompt) + request.tokens);
  if (std::ssize(prompt) > context) {
    print_warning(
        concat("the model sees only the last ", counted(context, "token"), " of the prompt"));
  }
  Decoder decoder({saved.model, context}, device, device.is_cuda() ? at::kBFloat16 : at::kFloat);
  reader.read(held_weights(decoder.parameters()));

  if (!request.prompt.empty()) {
    for (const int64_t token : prompt) speller.write(token, std::cout);
  }
  Continuation continuation(decoder, prompt, request.sampling, request.logits_file.has_value());
  for (int64_t count = 0; count < request.tokens && std::cout; ++count) {
    const int64_t token = continuation.next(speller.choices());
    speller.write(token, std::cout);
    if (speller.ends_text(token)) break;
  }
  speller.finish(std::cout);
  if (request.logits_file) write_logits(*request.logits_file, continuation.logits());
}

}  // namespace

int sample_command(const Arguments& arguments) {
  cxxopts::Options options = sample_options();
  const auto flags = parse_flags(options, arguments, {"SOURCE"});
  if (!flags) return 0;
  const SampleRequest request = read_request(*flags);
  treat_standard_output_as_data();
  const Mesh mesh({}, 0, device_flag(*flags), nullptr);
  load_newest_intact(
      Source::at((*flags)["SOURCE"].as<std::string>(), "SOURCE"), mesh,
      [&](const SavedModel& saved) { print_sample(saved, mesh.device(), request); }, warn_of);
  return 0;
}

}  // namespace braid
