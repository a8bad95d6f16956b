// Mocks of a GPU, to see what the CUDA backend would do with the instructions of CPU ops.
#pragma once

#include <functional>
#include <set>

#include "backend.hpp"
#include "runtime/jit.hpp"
#include "tensor_impl.hpp"

namespace wick::cuda {

// A k that sends any matmul to cuBLAS, however few its rows and columns.
inline constexpr int64_t kLongSum = kLongestOwnSum + 4;

// A Target that only records its calls.
struct CallList final : Target {
  void launch(const KernelCall& call) override {
    names.emplace_back(call.name().kernel);
    sources.insert(source_of(call));
  }
  bool launch(const GemmCall& call) override {
    if (refusals > 0) {
      --refusals;
      return false;
    }
    names.emplace_back("cuBLAS");
    gemms.push_back(call);
    return true;
  }
  std::shared_ptr<Storage> scratch(int64_t bytes) override {
    return std::make_shared<Storage>(Device::cpu(), bytes);
  }
  bool has_algorithm(const Gemm& gemm) override { return supports(gemm); }
  bool moves(const Storage& storage) const override { return &storage == moving; }
  FaultRecord* fault_record() override { return nullptr; }

  std::function<bool(const Gemm&)> supports = [](const Gemm&) { return true; };
  int refusals = 0;  // how many calls cuBLAS is to refuse before it takes one
  const Storage* moving = nullptr;

  std::vector<std::string> names;
  std::set<std::string> sources;
  std::vector<GemmCall> gemms;
};

// While it lives, each instruction is lowered for `target` and then run on the CPU as usual.
// The CPU accepts fused opcodes that a GPU declines, and those are only noted.
class Lowering final : public Queue {
 public:
  explicit Lowering(Target& target) : target_(target), installed_(detail::modes.queue, this) {}

  void push(const Instruction& instruction) override {
    const bool is_declined = info(instruction.opcode).has(OpcodeInfo::kFused) &&
                             fused_lowering(instruction.opcode) == nullptr;
    if (!is_declined) lower(instruction, target_);
    has_declined = has_declined || is_declined;
    cpu_backend().run(instruction);
  }
  void flush() override {}
  bool holds(const Storage& /*storage*/) const override { return false; }

  bool has_declined = false;

 private:
  Target& target_;
  detail::Override<Queue*> installed_;
};

}  // namespace wick::cuda
