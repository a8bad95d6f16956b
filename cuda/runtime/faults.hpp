// Faults: the records in which kernels report bad values, and whose work each one is about.
//
// With one record for the whole GPU, whichever thread waited next would get the error, and the
// thread that caused it would read its spoilt result as if all were well. So each launch that
// checks values, an instruction or a whole plan, has a record of its own. It is open until the next
// wait by any thread, and what is computed meanwhile from the checked values is unchecked
// (core/failure.hpp).
#pragma once

#include <vector>

#include "backend.hpp"
#include "kernels/shared.hpp"

namespace wick::cuda {

// The Gpu's lock guards it.
class Faults {
 public:
  static constexpr size_t kRecords = 4096;  // a host that is this many checks ahead has to wait

  Faults() = default;
  explicit Faults(FaultRecord* records) : records_(records) {}  // kRecords, that kernels can reach

  bool any_is_open() const { return !checks_.empty(); }
  bool is_full() const { return checks_.size() == kRecords; }

  PendingErrors open(const std::shared_ptr<FailureLog>& log);
  FaultRecord* record() const { return records_ + (any_is_open() ? checks_.size() - 1 : 0); }
  void close_all();  // the stream must be idle

 private:
  struct Check {
    std::shared_ptr<FailureLog> log;  // on a server, that of one client
    int64_t thread;
    int64_t number;
  };

  FaultRecord* records_ = nullptr;
  std::vector<Check> checks_;  // check i has record i
};

}  // namespace wick::cuda
