// Each thread's context. context.hpp has the idea.
#include "context.hpp"

#include <pthread.h>

namespace wick::cpu {

// A `thread_local Context` would be destroyed too early: the destructor of a global, or of another
// thread_local, may still run an op. So a POSIX thread-specific key owns the context. The key's
// destructor runs after all of a thread's thread_local objects are destroyed, and does not run at
// all when `main` returns.
Context& Context::of_this_thread() {
  thread_local Context* context = nullptr;
  if (context != nullptr) return *context;

  // The OS commits a page only when it is first touched, so the unused stack costs nothing.
  constexpr int64_t kStackBytes = 8 << 20;
  Context made(/*is_real_time=*/false);
  made.reserve(kStackBytes / sizeof(CacheLine));
  context = new Context(std::move(made));

  static pthread_key_t cleanup;
  static const bool has_key =  // the host program may have used up all the keys
      pthread_key_create(&cleanup, [](void*) { delete std::exchange(context, nullptr); }) == 0;
  if (has_key) pthread_setspecific(cleanup, context);
  return *context;
}

// Programs are created and destroyed with plans, so a thread's context clears this cache when it
// grows too large. A real-time context never does: it sees only its own plan's programs, and all of
// them in the first run.
std::span<const Pass> Context::passes_for(const Instruction& instruction) {
  const std::pair key(instruction.program->id(), small_operands(instruction));
  if (const auto found = passes_.find(key); found != passes_.end()) return found->second;
  if (passes_.size() >= 1024 && !is_real_time_) passes_.clear();
  return passes_.emplace(key, passes_of(*instruction.program, key.second)).first->second;
}

}  // namespace wick::cpu
