#include "runtime/checkpoint/position.h"

#include "runtime/checkpoint/untrusted_json.h"

namespace braid {

Position Position::of(const Manifest& manifest) {
  return read_untrusted(
      manifest.index.source, json_text(manifest.state), [&](const SortedJson& state) {
        const SortedJson& data = state.at("data");
        const Shape extent = read_shape({data.at("samples"), data.at("sequence_length")});
        return Position{.step = manifest.step,
                        .tokens_seen = read_size(state.at("tokens_seen")),
                        .samples = extent[0],
                        .sequence_length = extent[1],
                        .corpus_tokens = read_size(data.at("corpus_tokens")),
                        .ranks = read_size(state.at("ranks")),
                        .skips_in_a_row = read_size(state.value("skips_in_a_row", SortedJson(0U)))};
      });
}

Json Position::state() const {
  return {{"tokens_seen", tokens_seen},
          {"ranks", ranks},
          {"skips_in_a_row", skips_in_a_row},
          {"data",
           {{"samples", samples},
            {"sequence_length", sequence_length},
            {"corpus_tokens", corpus_tokens}}}};
}

int64_t Position::samples_of_length(int64_t length) const {
  return divide_up(samples * sequence_length, length);
}

}  // namespace braid
