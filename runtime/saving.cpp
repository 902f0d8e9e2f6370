#include "runtime/saving.h"

#include "runtime/config/keys.h"

namespace braid {
namespace {

HeldTensors state_to_save(Engine& engine, const Tokenizer& tokenizer) {
  HeldTensors state = held_masters(engine.parameters(), engine.optimizer());
  std::ranges::move(held_optimizer_state(engine.parameters(), engine.optimizer()),
                    std::back_inserter(state));
  std::ranges::move(held_tokenizer(tokenizer), std::back_inserter(state));
  return state;
}

std::optional<double> deadline_of(const Setup& setup) {
  const std::optional<double> minutes = setup.config.train.max_minutes;
  return minutes ? std::optional(setup.environment.launch_time + *minutes * 60) : std::nullopt;
}

}  // namespace

Saving::Saving(const Setup& setup, const Mesh& mesh, c10d::Store& store, Engine& engine,
               const Tokenizer& tokenizer, Reporter* reporter)
    : config_(setup.config),
      device_(mesh.device()),
      reporter_(reporter),
      config_json_(config_json(config_)),
      saver_(mesh, store, state_to_save(engine, tokenizer), Catalog(config_.output),
             config_.checkpoint),
      clock_(unix_time(), config_.checkpoint.every_minutes * 60, deadline_of(setup),
             saver_.bytes()) {
  if (reporter != nullptr) clock_.note_save_seconds(reporter->earlier_save_seconds());
  const auto falls_within_run = [&](int64_t every) {
    return every > 0 && every < config_.train.steps;
  };
  if (falls_within_run(config_.checkpoint.every) || falls_within_run(config_.checkpoint.keep_every))
    saver_.reserve();
}

Wishes Saving::wishes() {
  if (clock_.is_half_way(unix_time())) saver_.reserve();
  if (reporter_ == nullptr) return {};
  report_outcomes();
  return clock_.tick(unix_time()) |= reporter_->take_requests();
}

SaveOrder Saving::order(const Position& position, bool sound) const {
  return {{position.step, config_json_, position.state()}, sound, Instant(device_)};
}

void Saving::save_in_background(SaveOrder order) {
  clock_.save_began(unix_time());
  saver_.save_in_background(std::move(order));
}

bool Saving::save_now(const SaveOrder& order) {
  clock_.save_began(unix_time());
  const bool saved = saver_.save_now(order);
  report_outcomes();
  return saved;
}

void Saving::finish() {
  saver_.finish();
  report_outcomes();
}

void Saving::report_outcomes() {
  if (reporter_ == nullptr) return;
  for (const SaveOutcome& outcome : saver_.take_outcomes()) {
    clock_.save_ended();
    clock_.note_save_seconds(outcome.seconds);
    if (!outcome.failure.empty()) last_failure_ = outcome.failure;
    reporter_->checkpoint(outcome);
  }
}

}  // namespace braid
