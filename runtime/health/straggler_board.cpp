#include "runtime/health/straggler_board.h"

namespace braid {

StragglerBoard::View StragglerBoard::view() const {
  const std::scoped_lock lock(mutex_);
  return view_;
}

void StragglerBoard::request(bool enabled) {
  const std::scoped_lock lock(mutex_);
  view_.wanted = enabled;
}

bool StragglerBoard::request_toggle() {
  const std::scoped_lock lock(mutex_);
  return view_.wanted = !view_.enabled;
}

void StragglerBoard::set_enabled(bool enabled) {
  const std::scoped_lock lock(mutex_);
  view_.enabled = enabled;
  if (!enabled) view_.verdict = std::make_shared<Verdict>(Verdict{view_.verdict->step});
}

void StragglerBoard::publish(Roster roster) {
  const std::scoped_lock lock(mutex_);
  view_.roster = std::make_shared<Roster>(std::move(roster));
}

void StragglerBoard::publish(Verdict verdict) {
  const std::scoped_lock lock(mutex_);
  view_.verdict = std::make_shared<Verdict>(std::move(verdict));
}

}  // namespace braid
