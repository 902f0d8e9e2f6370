#include "runtime/checkpoint/training_progress.h"

#include "runtime/checkpoint/untrusted_json.h"

namespace braid {
namespace {

// Bounded so that samples x sequence_length cannot overflow.
int64_t read_sample_count(const SortedJson& count, const SortedJson& data) {
  return read_shape({count, data.at("sequence_length")}).front();
}

void read_sources(const SortedJson& json, DataPosition& data) {
  for (const SortedJson& source : json.at("sources")) {
    data.sources.push_back({.taken = read_sample_count(source.at("taken"), json)});
    for (const SortedJson& file : source.at("files"))
      data.sources.back().files.push_back({file.at("path"), file.at("fingerprint")});
    require(!data.sources.back().files.empty(), "a source has no files");
  }
}

void read_blend(const SortedJson& json, DataPosition& data) {
  data.blend_start = read_size(json.at("start"));
  data.blend.interleaves = json.at("interleaves");
  int64_t sum = 0;
  for (const SortedJson& part : json.at("parts")) {
    data.blended.push_back(read_size(part.at("source")));
    require(data.blended.back() < data.sources.size(), "the blend has a source that is not listed");
    sum = read_size(static_cast<uint64_t>(sum + read_size(part.at("share"))));
    data.blend.ends.push_back(sum);
  }
  require(sum > 0 && data.blend_start <= data.samples, "the blend is not a possible one");
}

DataPosition read_data_position(const SortedJson& json) {
  DataPosition data{.samples = read_sample_count(json.at("samples"), json),
                    .sequence_length = read_size(json.at("sequence_length")),
                    .corpus_tokens = read_size(json.at("corpus_tokens"))};
  if (!json.contains("sources")) return data;
  read_sources(json, data);
  read_blend(json.at("blend"), data);
  return data;
}

Json data_state(const DataPosition& data) {
  Json json{{"samples", data.samples},
            {"sequence_length", data.sequence_length},
            {"corpus_tokens", data.corpus_tokens},
            {"blend", {{"start", data.blend_start}, {"interleaves", data.blend.interleaves}}}};
  for (size_t i = 0; i < data.blended.size(); ++i) {
    json["blend"]["parts"].push_back(
        {{"source", data.blended[i]}, {"share", data.blend.share_of(i)}});
  }
  for (const DataPosition::Source& source : data.sources) {
    Json files;
    for (const auto& [path, fingerprint] : source.files)
      files.push_back({{"path", path}, {"fingerprint", fingerprint}});
    json["sources"].push_back({{"taken", source.taken}, {"files", std::move(files)}});
  }
  return json;
}

}  // namespace

TrainingProgress TrainingProgress::of(const Manifest& manifest) {
  return read_untrusted(
      manifest.index.source, json_text(manifest.state), [&](const SortedJson& state) {
        return TrainingProgress{
            .step = manifest.step,
            .tokens_seen = read_size(state.at("tokens_seen")),
            .ranks = read_size(state.at("ranks")),
            .islands = read_size(state.value("islands", SortedJson(1U))),
            .last_outer_sync = read_size(state.value("last_meeting", SortedJson(0U))),
            .skips_in_a_row = read_size(state.value("skips_in_a_row", SortedJson(0U))),
            .skipped_batches = read_size(state.value("batches_passed_over", SortedJson(0U))),
            .data = read_data_position(state.at("data"))};
      });
}

Json TrainingProgress::state() const {
  return {{"tokens_seen", tokens_seen},
          {"ranks", ranks},
          {"islands", islands},
          {"last_meeting", last_outer_sync},
          {"skips_in_a_row", skips_in_a_row},
          {"batches_passed_over", skipped_batches},
          {"data", data_state(data)}};
}

Interval TrainingProgress::advance(const BatchSchedule& batches,
                                   const std::vector<int64_t>& skip_steps) {
  ++step;
  for (; std::ranges::binary_search(skip_steps, batch_number()); ++skipped_batches)
    data.samples += batches.at(batch_number());
  const int64_t batch = batches.at(batch_number());
  data.samples += batch;
  return {data.samples - batch, data.samples};
}

}  // namespace braid
