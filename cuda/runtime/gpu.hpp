// Gpu: one device, with its stream, its memory and its compiled kernels.
//
// All work goes to one stream, which runs in order. That is what makes a caching allocator safe: a
// block of memory can be reused the moment it is freed, since the next kernel to use the block is
// queued behind the last. As a Target, a Gpu puts each call on that stream at once.
#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "blas/blas.hpp"
#include "caching_allocator.hpp"
#include "faults.hpp"
#include "lower/launch.hpp"

namespace wick::cuda {

// Makes a CUDA context current on this thread for a scope. It then restores the previous context,
// which the user's own CUDA code may rely on.
class [[nodiscard]] ContextGuard {
 public:
  explicit ContextGuard(CUcontext context);
  ~ContextGuard();
  ContextGuard(const ContextGuard&) = delete;
  ContextGuard& operator=(const ContextGuard&) = delete;

 private:
  bool pushed_;  // pushing fails at exit, once the driver has shut down
};

class Gpu final : public Target {
 public:
  explicit Gpu(int index);

  // Must be held around every call but `spoil` and the allocator's. The lock is recursive: a
  // storage may get its memory in the middle of an instruction, and a server then runs another
  // instruction, to clear an earlier client's data from that memory.
  struct [[nodiscard]] Lock {
    explicit Lock(Gpu& gpu) : guard(gpu.unless_forked().mutex_), context(gpu.context_) {}
    std::lock_guard<std::recursive_mutex> guard;
    ContextGuard context;
  };

  // CUDA does not survive a fork. In the child, taking the lock throws.
  static bool is_forked();

  CachingAllocator& allocator() { return allocator_; }
  CUstream stream() const { return stream_; }

  void launch(const KernelCall& call) override;
  bool launch(const GemmCall& call) override;
  std::shared_ptr<Storage> scratch(int64_t bytes) override;
  bool has_algorithm(const Gemm& gemm) override { return blas().has_algorithm(gemm); }
  FaultRecord* fault_record() override { return faults_.record(); }

  CUfunction function_for(const KernelCall& call);
  void compile_ahead(std::span<const KernelCall> calls);  // on all cores at once
  CUgraph capture(const GemmCall& call);                  // null if refused; the caller destroys it

  // Call this before launching instructions. If any may fault, it opens a check (faults.hpp).
  PendingErrors watch(std::span<const Instruction> instructions);

  // Waits for the stream, and hands the faults that kernels have recorded to their logs.
  void wait();
  void wait_for_checks();  // only if a check is open and the lock is free; it takes the lock itself

  // For a library, such as NCCL, that has had to abort its work on the stream. Any tensor may now
  // be wrong, so every later wait throws `error`. Any thread may call it, once, even in a wait.
  void spoil(const std::exception_ptr& error) {
    spoiled_by_ = error;
    is_spoiled_ = true;
  }

  // Makes a driver call that may allocate. Our cache may be holding the memory that the driver
  // needs, so if the call runs out, this empties the cache and tries once more.
  template <class Call>
  void with_retry(const char* task, Call call) {
    CUresult result = call();
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
      allocator_.empty_cache();
      result = call();
    }
    check(result, task);
  }

 private:
  Gpu& unless_forked();
  std::byte* allocate_block(int64_t bytes);
  void free_block(std::byte* block) noexcept;
  CUfunction load(const KernelCall& call, const std::string& image);
  Blas& blas();

  int index_;
  int architecture_ = 0;  // 90 for compute capability 9.0
  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
  CUstream capture_stream_ = nullptr;
  Faults faults_;
  std::recursive_mutex mutex_;
  CachingAllocator allocator_;
  std::optional<Blas> blas_;
  std::exception_ptr spoiled_by_;
  std::atomic<bool> is_spoiled_ = false;

  // The kernel cache. A lookup by name is fast. A lookup by source is slower, but also finds the
  // kernel of an equal program that has a different id.
  std::unordered_map<KernelName, CUfunction, KernelName::Hash> by_name_;
  std::unordered_map<std::string, CUfunction> by_source_;
};

// For a library that queues work of its own on the stream, as NCCL does (backend.cpp).
Gpu& gpu_of(Device device);

inline CUdeviceptr device_pointer(const std::byte* memory) {
  return reinterpret_cast<CUdeviceptr>(memory);
}

// Host memory that is never paged out, so the GPU can reach it, and at the same address.
void* allocate_pinned(size_t bytes);

}  // namespace wick::cuda
