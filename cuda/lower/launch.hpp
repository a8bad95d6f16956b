// Lowering: turning an instruction into a few calls, of Wick's kernels or of cuBLAS.
//
// An instruction says what to compute, such as the sum of each row. Lowering decides how: which
// kernel, with which template arguments, on how many blocks, and with what scratch memory. A sum
// of a million numbers, say, becomes two launches of `Reduce` with a buffer of partial sums.
//
// A call is plain data, and `lower` only hands it to a Target. The GPU's stream is one target, and
// launches the call at once. A CUDA graph is another, and records the call as a node. So eager and
// compiled code run the same kernels. A third target, in the tests, only collects the calls, which
// can then be inspected and compiled with no GPU.
//
// Read next: lower.cpp, then kernels/common.cuh.
#pragma once

#include <array>
#include <cstring>
#include <string>

#include "blas/gemm.hpp"
#include "geometry.hpp"
#include "instruction.hpp"

namespace wick::cuda {

// Consecutive positions along one dimension, for an op that is lowered a piece at a time.
struct Range {
  int64_t first;
  int64_t count;
};

// One instantiation of a kernel template, such as Gather<float, 2>. Its strings are never freed. So
// a name can be built, hashed and compared as pointers at every launch, and is spelled out as text
// only when the kernel has to be compiled.
struct KernelName {
  static constexpr int kMaxArguments = StridedLoop::kMaxOperands + 8;

  const char* file;  // in kernels/
  const char* kernel;
  const char* definitions = nullptr;  // C++ that the arguments refer to
  uint64_t program_id = 0;
  bool has_huge_loop = false;  // one whose positions or offsets need more than 31 bits
  int count = 0;
  std::array<const char*, kMaxArguments> arguments{};

  friend bool operator==(const KernelName&, const KernelName&) = default;
  struct Hash {
    size_t operator()(const KernelName& name) const;
  };
};

// One launch: the kernel's name, the bytes of its parameters, and its number of blocks.
class KernelCall {
 public:
  static constexpr size_t kMaxBytes = 4096;  // of parameters; every GPU accepts this many

  // `arguments` are the template's: strings, dtypes, small numbers, flags and a Program.
  template <class... Arguments>
  KernelCall(const char* file, const char* kernel, const Arguments&... arguments)
      : name_{file, kernel} {
    (add_argument(arguments), ...);
  }
  void add_argument(const char* word) { name_.arguments[name_.count++] = word; }
  void add_argument(bool flag) { add_argument(flag ? "true" : "false"); }
  void add_argument(int number);
  void add_argument(DType dtype);
  void add_argument(const Program& program);
  void define(const std::string& definitions);  // slow: it interns the text

  // Appends values for the kernel struct's next members, in the order of their declaration.
  template <class... Members>
  void add(const Members&... members) {
    (add_member(members), ...);
  }
  void add_loop(const StridedLoop& loop, int operands);
  void add_loop(const Dims& shape, std::initializer_list<Dims> strides);  // one for each operand
  void add_slot(const Argument& operand, DType compute);
  void allow_for(int64_t position) { name_.has_huge_loop |= position > kMostInSmallLoop; }

  const KernelName& name() const { return name_; }
  const Program* program() const { return program_; }
  std::span<const std::byte> parameters() const { return {parameters_.data(), size_}; }
  bool operator==(const KernelCall& other) const;

  int64_t blocks = 1;

 private:
  void add_shape(std::span<const int64_t> shape);
  void add_strides(std::span<const int64_t> shape, std::span<const int64_t> strides);

  template <class Member>
  void add_member(const Member& member) {
    constexpr size_t kBytes = sizeof(Member);  // NOLINT(bugprone-sizeof-expression): pointers too
    static_assert(std::is_trivially_copyable_v<Member> && kBytes % 8 == 0);
    std::memcpy(parameters_.data() + size_, static_cast<const void*>(&member), kBytes);
    size_ += kBytes;
  }

  KernelName name_;
  const Program* program_ = nullptr;
  size_t size_ = 0;
  alignas(8) std::array<std::byte, kMaxBytes> parameters_;
};

const char* type_name(DType dtype);  // as the kernels spell it

// The dtype of Wide<T>, in which the kernels accumulate long sums.
inline DType wide_type(DType dtype) {
  if (is_complex(dtype)) return DType::complex128;
  return is_floating(dtype) ? DType::float64 : DType::int64;
}

// An op that works a piece at a time gives each piece about this much memory.
inline constexpr int64_t kScratchBytes = 64 << 20;

// Where lowering sends its calls.
class Target {
 public:
  virtual ~Target() = default;

  // The calls of one instruction run one after another.
  virtual void launch(const KernelCall& call) = 0;
  // Returns false if cuBLAS refuses the algorithm that it proposed. A retry gets the next one.
  [[nodiscard]] virtual bool launch(const GemmCall& call) = 0;

  // Memory for one instruction's intermediate results. Once released, a later call may reuse it.
  virtual std::shared_ptr<Storage> scratch(int64_t bytes) = 0;
  View temporary(const Dims& shape, DType dtype) {
    return {scratch(shape.product() * size_of(dtype)), dtype, Layout::contiguous(shape)};
  }

  virtual bool has_algorithm(const Gemm& gemm) = 0;  // whether cuBLAS can run this matmul

  // Whether this storage's address changes between the launches of a graph. If so, cuBLAS must not
  // be given the address, because its nodes cannot be updated: see graph.cpp.
  virtual bool moves(const Storage& /*storage*/) const { return false; }

  // A copy of a contiguous range of memory, at a fixed address that cuBLAS may be given. The target
  // may return a copy that it made earlier.
  virtual View fixed_copy(const View& x);

  virtual FaultRecord* fault_record() = 0;  // where this launch's kernels report a bad value
};

void lower(const Instruction& instruction, Target& target);

using LowerFunction = void (*)(const Instruction& instruction, Target& target);
LowerFunction fused_lowering(Opcode opcode);  // null if the GPU has no kernel for it

// ---- The parts of `lower`, which call one another ----

void lower_elementwise(const Instruction& instruction, Target& target);
void lower_reduction(Opcode opcode, const View& y, const View& x, Target& target);
void lower_matmul(const Instruction& instruction, Target& target);
// Returns false if cuBLAS cannot do it. a and b are already broadcast to the batch.
bool lower_to_blas(const Instruction& instruction, const View& a, const View& b, const Gemm& gemm,
                   Target& target);
void lower_softmax(const Instruction& instruction, Target& target);
void lower_cross_entropy(const Instruction& instruction, Target& target);
void lower_sort(const Instruction& instruction, Target& target);
void lower_cumsum(const View& y, const View& x, Target& target);
void lower_gather(const Instruction& instruction, Target& target);
void lower_scatter(const Instruction& instruction, Target& target);
void lower_topk(const Instruction& instruction, Target& target);
void lower_sum_of_squares(const Instruction& instruction, Target& target);
void lower_map_reduce(const Instruction& instruction, Target& target);
void lower_attention(const Instruction& instruction, Target& target);
void lower_convolution(const Instruction& instruction, Target& target);
void lower_pooling(const Instruction& instruction, Target& target);

// Shorthands, for a lowering that is built from other instructions. `map` takes a program with or
// without reductions.
void map(const Program& program, DType math, std::initializer_list<Argument> outputs,
         std::initializer_list<Argument> inputs, Target& target);
void copy(const View& to, const View& from, Target& target);
void multiply(const View& y, const View& a, const View& b, bool tf32, Target& target,
              const View* addend = nullptr);

inline View transposed(const View& x) {
  return x.with(x.layout.transposed(x.layout.rank() - 2, x.layout.rank() - 1));
}

// How another kernel embeds an `Elementwise`. If either field is set, elements are indexed in
// logical (row-major) order, and not in memory order.
struct MapUse {
  bool is_epilogue = false;  // a matmul's result replaces the instruction's first two inputs
  int64_t row_length = 0;    // a thread's elements must not cross a multiple of this
};

// Adds the template arguments and members of an `Elementwise`, and returns its width.
int add_elementwise(KernelCall& call, const Instruction& instruction, MapUse use = {});

// Adds the `Labels` member of a cross_entropy, or as many zero bytes if `loss` is null.
void add_labels(KernelCall& call, const Instruction* loss, Target& target,
                std::byte* counted = nullptr);
void add_reporter(KernelCall& call, Opcode check, const char* origin, Target& target);

}  // namespace wick::cuda
