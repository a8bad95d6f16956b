// The CPU backend. It runs each instruction to its end before it returns.
#include "backend.hpp"

#include <cstdlib>
#include <cstring>

#include "kernels.hpp"
#include "memory.hpp"
#include "processor.hpp"

namespace wick {

namespace {

class CpuBackend final : public Backend {
 public:
  CpuBackend() {
    cpu::require_suitable_processor();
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

  bool accepts(Opcode fused) const override { return cpu::fused_kernel(fused) != nullptr; }

  Doubt run(const Instruction& instruction) override {
    // Storages get their memory here, before several threads could each try to give them some.
    for (const auto arguments : {instruction.inputs, instruction.outputs}) {
      for (const Argument& argument : arguments) {
        if (argument.view != nullptr) argument.view->storage->memory();
      }
    }
    run_kernel(instruction);
    return {};
  }

 private:
  static void run_kernel(const Instruction& instruction) {
    switch (instruction.opcode) {
      case Opcode::elementwise:
        return cpu::run_elementwise(instruction);
      case Opcode::foreach:
        return cpu::run_foreach(instruction);
      case Opcode::sum:
      case Opcode::mean:
      case Opcode::prod:
      case Opcode::max:
      case Opcode::min:
        return cpu::run_reduction(instruction);
      case Opcode::argmax:
      case Opcode::argmin:
        return cpu::run_arg_extreme(instruction);
      case Opcode::sort_ascending:
      case Opcode::sort_descending:
        return cpu::run_sort(instruction);
      case Opcode::cumsum:
        return cpu::run_cumsum(instruction);
      case Opcode::gather:
        return cpu::run_gather(instruction);
      case Opcode::scatter:
      case Opcode::scatter_add:
        return cpu::run_scatter(instruction);
      case Opcode::matmul:
        return cpu::run_matmul(instruction);
      case Opcode::iota:
      case Opcode::uniform:
      case Opcode::normal:
      case Opcode::integers:
        return cpu::run_generator(instruction);
      case Opcode::check_index:
      case Opcode::check_label:
      case Opcode::check_probability:
      case Opcode::check_divisor:
        return cpu::run_check(instruction);
      default:
        return cpu::fused_kernel(instruction.opcode)(instruction);
    }
  }
};

}  // namespace

Backend& cpu_backend() {
  static Backend& backend = *new CpuBackend();
  return backend;
}

}  // namespace wick
