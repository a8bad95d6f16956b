// Ledger: which of a client's storages do not hold what the client believes they do.
//
// When memory runs out, the client has already sent the rest of its step, and the server can only
// leave work out. A storage whose write is left out is in one of two states:
//
//   behind   it had values, and still has the old ones, as a weight does. It may be used again once
//            the client has heard of the error.
//   lost     it had not yet been filled, so some of its bytes are whatever was there before. It may
//            be used again only after one write has replaced them all.
//
// Work that needs either is left out too, so weights are never updated from gradients that were
// not computed.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "storage.hpp"

namespace wick::remote {

class Ledger {
 public:
  void require_usable(const Storage& storage) const;  // throws OutOfMemoryError

  // Each write is announced, and then is either accepted (run, or queued) or left out.
  void announce(const View& to);
  void accept(const View& to, bool is_queued);
  void leave_out(const Storage& storage);

  void end_plan(bool has_failed);
  void client_was_told() { behind_.clear(); }
  void forget(const Storage& storage);

 private:
  struct Entry {
    int64_t written = 0;  // bytes; it is filled once they add up to its size
    bool is_lost = false;
  };

  bool is_lost(const Storage& storage) const;

  std::unordered_map<const Storage*, Entry> entries_;
  std::unordered_set<const Storage*> behind_;
  std::unordered_set<const Storage*> at_risk_;  // lost, if the plan now being queued fails
};

}  // namespace wick::remote
