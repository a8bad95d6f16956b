// Keeping the ledger. ledger.hpp has the idea.
#include "ledger.hpp"

#include <algorithm>

#include "backend.hpp"
#include "check.hpp"

namespace wick::remote {

// A plan does not say which of its results it left out, but those never got their memory.
bool Ledger::is_lost(const Storage& storage) const {
  const auto found = entries_.find(&storage);
  if (found == entries_.end()) return false;
  const Queue* queue = detail::modes.queue;
  return found->second.is_lost ||
         (!storage.has_memory() && (queue == nullptr || !queue->holds(storage)));
}

void Ledger::require_usable(const Storage& storage) const {
  if (!is_lost(storage) && !behind_.contains(&storage)) return;
  fail<OutOfMemoryError>("a tensor was never computed, because the server had run out of memory.");
}

// The write will give it memory, and so remove the only sign that it was lost.
void Ledger::announce(const View& to) {
  if (is_lost(*to.storage)) entries_[to.storage.get()].is_lost = true;
}

void Ledger::accept(const View& to, bool is_queued) {
  const int64_t size = to.storage->bytes();
  const int64_t bytes = to.layout.numel() * size_of(to.dtype);
  if (bytes == 0) return;
  Entry& entry = entries_[to.storage.get()];
  // Such a storage may have memory after a failed plan, and yet not have all its values.
  const bool is_filled_in_pieces = entry.written < size && bytes < size;
  if (is_queued && (entry.is_lost || is_filled_in_pieces)) at_risk_.insert(to.storage.get());
  entry.written = std::min(entry.written + bytes, size);
  if (bytes >= size) entry.is_lost = false;
}

void Ledger::leave_out(const Storage& storage) {
  if (storage.bytes() == 0) return;
  Entry& entry = entries_[&storage];
  if (entry.written < storage.bytes()) entry.is_lost = true;
  behind_.insert(&storage);
}

void Ledger::end_plan(bool has_failed) {
  if (at_risk_.empty()) return;
  for (const Storage* storage : at_risk_) entries_[storage].is_lost |= has_failed;
  at_risk_.clear();
}

void Ledger::forget(const Storage& storage) {
  entries_.erase(&storage);
  behind_.erase(&storage);
  at_risk_.erase(&storage);
}

}  // namespace wick::remote
