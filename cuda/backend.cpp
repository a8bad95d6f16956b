// The CUDA backend, and the search for GPUs.
//
// The GPU works *asynchronously*. Running an instruction only puts its kernels on a *stream*, a
// queue that the GPU executes in order. The call returns at once, so the host prepares the next
// instruction while the GPU is still busy with earlier ones.
//
// The host waits only when it needs a value (`download`) or is told to (`synchronize`). So a loop
// that reads its loss at every step drains the queue each time, and leaves the GPU idle until the
// host has refilled it. And an error that only a kernel can find, such as a label or an index out
// of range, is reported at the next wait, not by the op that caused it.
//
// Read next: launch.hpp, for how an instruction becomes kernels; graph.cpp, for `compile`.
#include <cstdlib>

#include "check.hpp"
#include "graph/graph.hpp"
#include "lower/fused_mlp.hpp"
#include "runtime/staging.hpp"

namespace wick {
namespace cuda {
namespace {

size_t bytes_of(const View& view) { return view.layout.numel() * size_of(view.dtype); }

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int index) : gpu_(index) {}

  Gpu& gpu() { return gpu_; }

  std::byte* allocate(int64_t bytes) override { return gpu_.allocator().allocate(bytes); }
  void release(std::byte* memory, int64_t bytes) noexcept override {
    gpu_.allocator().release(memory, bytes);
  }
  MemoryStats memory_stats() override { return gpu_.allocator().stats(); }
  void reset_peak_memory() override { gpu_.allocator().reset_peak(); }
  void empty_cache() override { gpu_.allocator().empty_cache(); }

  void upload(const View& to, const void* from) override {
    const Gpu::Lock lock(gpu_);
    if (!staging_) staging_.emplace(gpu_.stream());
    staging_->upload(to.data(), static_cast<const std::byte*>(from), bytes_of(to));
  }

  void download(void* to, const View& from) override {
    const Gpu::Lock lock(gpu_);
    if (const size_t bytes = bytes_of(from); bytes > 0) {
      check(driver().cuMemcpyDtoHAsync(to, device_pointer(from.data()), bytes, gpu_.stream()),
            "copy from the GPU");
    }
    gpu_.wait();
  }

  PendingErrors run(const Instruction& instruction) override {
    const Gpu::Lock lock(gpu_);
    const PendingErrors pending = gpu_.watch({&instruction, 1});
    lower(instruction, gpu_);
    return pending;
  }

  bool accepts(Opcode fused) const override { return fused_lowering(fused) != nullptr; }

  void synchronize() override {
    const Gpu::Lock lock(gpu_);
    gpu_.wait();
  }

  RunFilter run_filter(int64_t rows) const override { return fused_mlp_filter(rows); }
  std::unique_ptr<Executable> prepare(std::span<const Instruction> instructions,
                                      std::span<Storage* const> moving,
                                      std::span<const TiledRun> runs) override {
    return make_graph(gpu_, instructions, moving, runs);
  }

  int64_t preferred_scratch_bytes() const override { return kScratchBytes; }

 private:
  Gpu gpu_;
  std::optional<Staging> staging_;
};

// The GPUs of this machine, or the reason why there are none.
struct GpuRegistry {
  struct Entry {
    std::mutex mutex;
    std::atomic<CudaBackend*> backend = nullptr;
  };
  std::vector<Entry> gpus;
  std::string why_none = "the driver sees no GPU.";

  GpuRegistry() {
    const ErrorOrigin no_op(nullptr);
    try {
      gpus = std::vector<Entry>(count_gpus());
    } catch (const Error& error) {
      why_none = error.what();
    }
  }

  static int count_gpus() {
    int version = 0;
    check(driver().cuDriverGetVersion(&version), "tell its version");
    if (version / 1000 < CUDA_VERSION / 1000) {
      fail<DeviceError>(
          "the driver is for CUDA {}, but Wick was built with CUDA {}. Update the "
          "driver, or build with the older toolkit.",
          version / 1000, CUDA_VERSION / 1000);
    }
    check(driver().cuInit(0), "start");
    int count = 0;
    check(driver().cuDeviceGetCount(&count), "count the GPUs");
    return count;
  }
};

GpuRegistry& registry() {
  static auto* registry = new GpuRegistry;
  return *registry;
}

// Prints the errors that no read has reported. Exit handlers run in reverse order of registration,
// and the driver registered its handler before this one, so the driver is still usable here.
void print_unread_errors() {
  for (GpuRegistry::Entry& entry : registry().gpus) {
    CudaBackend* backend = entry.backend;
    if (backend == nullptr || Gpu::is_forked()) continue;
    backend->gpu().wait_for_checks();
    for (const Failure& unread : backend->failures()->take_unreported()) unread.print_as_unread();
  }
}

}  // namespace

int device_count() { return static_cast<int>(registry().gpus.size()); }

Gpu& gpu_of(Device device) { return static_cast<CudaBackend&>(cuda_backend(device.index())).gpu(); }

}  // namespace cuda

Backend& cuda_backend(int index) {
  const int count = cuda::device_count();
  if (count == 0) {
    fail<DeviceError>("cuda:{} is not available: {}", index, cuda::registry().why_none);
  }
  if (index < 0 || index >= count) {
    fail<DeviceError>("cuda:{} is not available: the last GPU is cuda:{}.", index, count - 1);
  }
  auto& [mutex, backend] = cuda::registry().gpus[index];
  if (backend == nullptr) {
    const std::lock_guard lock(mutex);
    if (backend == nullptr) {
      backend = new cuda::CudaBackend(index);
      std::atexit(cuda::print_unread_errors);
    }
  }
  return *backend;
}

}  // namespace wick
