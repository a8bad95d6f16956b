// Each thread's context. context.hpp has the idea.
#include "context.hpp"

#include <pthread.h>

namespace wick::cpu {

// A `thread_local Context` would be destroyed too early: the destructor of a global, or of another
// thread_local, may still run an op. A POSIX key's destructor runs after all of a thread's
// thread_local objects have gone, and not at all when `main` returns.
Context& Context::of_this_thread() {
  thread_local Context* context = nullptr;
  if (context != nullptr) return *context;

  // The system gives a page only when it is first touched, so most of the stack costs nothing.
  constexpr int64_t kStackBytes = 8 << 20;
  Context made(/*is_real_time=*/false);
  made.reserve(kStackBytes / sizeof(CacheLine));
  context = new Context(std::move(made));

  static pthread_key_t cleanup;
  static const bool has_key =  // the host may have used them all up
      pthread_key_create(&cleanup, [](void*) { delete std::exchange(context, nullptr); }) == 0;
  if (has_key) pthread_setspecific(cleanup, context);
  return *context;
}

// Programs come and go with plans, so a thread's context starts afresh when it holds too many. A
// real-time one meets only the programs of its own plan, and all of those in its first run.
std::span<const Pass> Context::passes_for(const Instruction& instruction) {
  const std::pair key(instruction.program->id(), small_operands(instruction));
  if (const auto found = passes_.find(key); found != passes_.end()) return found->second;
  if (passes_.size() >= 1024 && !is_real_time_) passes_.clear();
  return passes_.emplace(key, passes_of(*instruction.program, key.second)).first->second;
}

}  // namespace wick::cpu
