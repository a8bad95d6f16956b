// The CPU backend. It is synchronous: an instruction has finished by the time `run` returns.
//
// Read next: kernels/entry.cpp.
#include "backend.hpp"

#include <cstdlib>
#include <cstring>

#include "float_mode.hpp"
#include "kernel_list.hpp"
#include "memory.hpp"

namespace wick {

namespace {

// Its kernels come from the best ISA target that this processor supports (isa_target.hpp).
class CpuBackend final : public Backend {
 public:
  CpuBackend() {
    // Print any pending error that the program never saw.
    std::atexit([] {
      for (const Failure& unread : cpu_backend().failures()->take_unreported()) {
        unread.print_as_unread();
      }
    });
  }

  std::byte* allocate(int64_t bytes) override { return cpu::allocate(bytes); }
  void release(std::byte* memory, int64_t bytes) noexcept override { cpu::release(memory, bytes); }
  MemoryStats memory_stats() override { return cpu::memory_stats(); }
  void reset_peak_memory() override { cpu::reset_peak_memory(); }
  void empty_cache() override { cpu::empty_cache(); }

  void upload(const View& to, const void* from) override {
    std::memcpy(to.data(), from, to.layout.numel() * size_of(to.dtype));
  }
  void download(void* to, const View& from) override {
    std::memcpy(to, from.data(), from.layout.numel() * size_of(from.dtype));
  }
  void synchronize() override {}

  bool accepts(Opcode fused) const override { return target_.accepts(fused); }

  bool multiplies_mixed_dtypes() const override { return true; }
  bool convolves_pairs() const override { return cpu::bfloat16_dot() != cpu::BFloat16Dot::none; }

  PendingErrors run(const Instruction& instruction) override {
    const cpu::FloatMode no_traps;
    target_.run(cpu::Context::of_this_thread(), instruction);
    return {};
  }

  // These two serve `compile`. The filter says which tasks suit batch tiling, and `prepare` turns a
  // plan's instructions into a list of kernels. A plan in which no storage moves is a frozen one.
  RunFilter run_filter(int64_t rows) const override { return target_.filter_for_tiles(rows); }
  std::unique_ptr<Executable> prepare(std::span<const Instruction> instructions,
                                      std::span<Storage* const> moving,
                                      std::span<const TiledRun> runs) override {
    return std::make_unique<cpu::KernelList>(target_, instructions, runs,
                                             /*is_frozen=*/moving.empty());
  }

 private:
  const cpu::IsaTarget& target_ = cpu::best_target();
};

}  // namespace

Backend& cpu_backend() {
  static Backend& backend = *new CpuBackend();
  return backend;
}

}  // namespace wick
