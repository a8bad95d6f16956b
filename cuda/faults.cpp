// From a kernel's record to a failure in the log. faults.hpp has the idea.
#include "faults.hpp"

#include <utility>

#include "check.hpp"

namespace wick::cuda {
namespace {

std::optional<Failure> failure_in(const FaultRecord& record) {
  if (record.raised == 0) return std::nullopt;
  const auto number = [&](int i) {
    return record.is_real != 0 ? Scalar(record.reals[i]) : Scalar(record.integers[i]);
  };
  try {
    const ErrorOrigin origin(record.origin);
    throw_fault({static_cast<Opcode>(record.opcode), number(0), number(1), number(2)});
  } catch (const Error&) {
    return Failure::from(std::current_exception());
  }
}

}  // namespace

// On a server, the threads of two clients may have the same number. Their logs tell them apart.
bool Faults::is_free_for(const FailureLog& log) const {
  const Check& check = checks_[index()];
  return check.log == nullptr || (check.log.get() == &log && check.thread == thread_number());
}

Doubt Faults::open(const std::shared_ptr<FailureLog>& log) {
  Check& check = checks_[index()];
  if (check.log == nullptr) {
    check = {log, thread_number(), log->open_check()};
    ++open_;
  }
  return check.doubt;
}

void Faults::close_all() {
  for (size_t i = 0; open_ > 0; ++i) {
    if (checks_[i].log == nullptr) continue;
    const Check check = std::exchange(checks_[i], {});
    --open_;
    check.log->close_check(check.doubt, check.thread, failure_in(std::exchange(records_[i], {})));
  }
}

}  // namespace wick::cuda
