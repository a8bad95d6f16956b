// Just-in-time compilation: writing a kernel's source as text, and compiling it with NVRTC.
//
// The CPU interprets a Program. For the GPU, each step is printed as one line of C++, so the
// compiler keeps every intermediate value in a register. The rest of the kernel is a template from
// kernels/. For float32 `x * 2`, the source is about:
//
//   struct Formula {
//     static void apply(const Lanes<T, Width>* x, Lanes<T, Width>* y, int i) {
//       const T v0 = x[0].lane[i];
//       const T v1 = x[1].lane[i];
//       const T v2 = scalar::mul(v0, v1);
//       y[0].lane[i] = v2;
//     }
//   };
//   using Kernel = Elementwise<Formula, float, 4, 1, float, float, Constant>;
//   __global__ void wick_Elementwise(const Kernel kernel) { kernel.run(); }
//
// Neither the 2 nor the size of x is in the source. They are kernel parameters, so one compiled
// kernel serves every such multiplication. Compiling takes far longer than a launch, so each Gpu
// caches its kernels (gpu.cpp).
#include "jit.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <future>
#include <thread>

#include "check.hpp"
#include "kernel_text.hpp"
#include "libraries.hpp"

namespace wick::cuda {
namespace {

std::string expression_of(const Step& step, size_t position) {
  if (step.op == ScalarOp::input) return fmt::format("x[{}].lane[i]", position);
  if (step.op == ScalarOp::constant) {  // by its bits, since it may be infinite or NaN
    return fmt::format("convert<T>(__longlong_as_double({:#x}ULL))",
                       std::bit_cast<uint64_t>(step.constant));
  }
  const auto arguments = std::span(step.args).first(info(step.op).arity);
  return fmt::format("scalar::{}(v{})", info(step.op).name, fmt::join(arguments, ", v"));
}

// The members that kernels/map_reduce.cuh needs in a formula with reductions: how many there are,
// and the pass and the op of each.
std::string describe_reductions(const Program& program) {
  const std::vector<int> passes = passes_of_reductions(program);
  if (passes.empty()) return "";
  std::vector<int> ops;
  for (const Step& step : program.steps()) {
    if (!is_reduction(step.op)) continue;
    ops.push_back(static_cast<int>(step.op) - static_cast<int>(ScalarOp::sum_over));
  }
  return fmt::format(R"(  static constexpr int kReductions = {};
  static constexpr int kPasses = {};
  __device__ static int pass_of(int t) {{ const int all[] = {{{}}}; return all[t]; }}
  __device__ static ReduceOp op_of(int t) {{ const int all[] = {{{}}}; return ReduceOp(all[t]); }}
)",
                     passes.size(), std::ranges::max(passes) + 1, fmt::join(passes, ", "),
                     fmt::join(ops, ", "));
}

// The newest architecture that NVRTC knows and that is no newer than the GPU's.
int nearest_known(int architecture) {
  int count = 0;
  check(nvrtc().nvrtcGetNumSupportedArchs(&count), "count its architectures");
  std::vector<int> known(count);
  check(nvrtc().nvrtcGetSupportedArchs(known.data()), "list its architectures");
  const auto newer = std::ranges::upper_bound(known, architecture);
  if (newer == known.begin()) {
    fail<DeviceError>(
        "this CUDA Toolkit compiles for sm_{} and later, but the GPU is sm_{}. "
        "Build Wick with an older toolkit.",
        known.front(), architecture);
  }
  return *(newer - 1);
}

template <class GetSize, class Get>
std::string read(nvrtcProgram program, GetSize get_size, Get get) {
  size_t size = 0;
  check(get_size(program, &size), "measure its output");
  std::string output(size, '\0');
  check(get(program, output.data()), "hand over its output");
  return output;
}

}  // namespace

std::vector<int> passes_of_reductions(const Program& program) {
  std::vector<int> passes;
  std::vector<int> needed;  // for each step, how many passes must end before its value is known
  for (const Step& step : program.steps()) {
    int count = 0;
    for (int k = 0; k < info(step.op).arity; ++k) count = std::max(count, needed[step.args[k]]);
    if (is_reduction(step.op)) passes.push_back(count++);
    needed.push_back(count);
  }
  return passes;
}

// Step s becomes the line `const T vs = ...;`. A reduction cannot be computed from one element. So
// it hands its argument to the kernel in `terms`, and reads the reduced value from `reduced`.
std::string formula_of(const Program& program, std::string_view name) {
  std::string body;
  int reductions = 0;
  for (size_t s = 0; s < program.steps().size(); ++s) {
    const Step& step = program.steps()[s];
    if (is_reduction(step.op)) {
      body += fmt::format("    terms[{0}] = v{1};\n    const T v{2} = reduced[{0}];\n",
                          reductions++, step.args[0], s);
    } else {
      body += fmt::format("    const T v{} = {};\n", s, expression_of(step, s));
    }
  }
  for (size_t y = 0; y < program.outputs().size(); ++y) {
    body += fmt::format("    y[{}].lane[i] = v{};\n", y, program.outputs()[y]);
  }
  return fmt::format(R"(struct {} {{
  static constexpr int kInputs = {};
  static constexpr int kOutputs = {};
{}  template <class T, int Width>
  __device__ static void apply(const Lanes<T, Width>* x, Lanes<T, Width>* y, int i{}) {{
{}  }}
}};
)",
                     name, program.inputs(), program.outputs().size(), describe_reductions(program),
                     reductions > 0 ? ", const T* reduced, T* terms" : "", body);
}

std::string entry_point_of(const KernelCall& call) {
  return fmt::format("wick_{}", call.name().kernel);
}

// The whole kernel struct is the one parameter, and __grid_constant__ lets `run` read it in place,
// with no copy for each thread. The 1 in the launch bounds is the fewest blocks that must fit on a
// multiprocessor at once. Without it, the assembler aims for several blocks, and spills registers
// to memory to make room for them.
std::string source_of(const KernelCall& call) {
  const KernelName& name = call.name();
  std::string definitions = name.definitions != nullptr ? name.definitions : "";
  if (call.program() != nullptr) definitions += formula_of(*call.program(), "Formula");
  return fmt::format(R"({}#include "{}"
using namespace wick;
using namespace wick::cuda;
{}using Kernel = {}<{}>;
static_assert(sizeof(Kernel) == {}, "the host wrote other members than the kernel has");
extern "C" __global__ void __launch_bounds__(kThreads, 1) {}(const
#if __CUDA_ARCH__ >= 700
    __grid_constant__
#endif
    Kernel kernel) {{
  kernel.run();
}}
)",
                     name.has_huge_loop ? "#define WICK_HUGE_LOOPS\n" : "", name.file, definitions,
                     name.kernel, fmt::join(std::span(name.arguments).first(name.count), ", "),
                     call.parameters().size(), entry_point_of(call));
}

std::string compile_kernel(const std::string& source, int architecture) {
  const Nvrtc& api = nvrtc();
  nvrtcProgram program = nullptr;
  check(api.nvrtcCreateProgram(&program, source.c_str(), "wick.cu", kHeaderNames.size(),
                               kHeaderTexts.data(), kHeaderNames.data()),
        "take a kernel's source");
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(
      &program, api.nvrtcDestroyProgram);

  // A GPU that NVRTC knows gets machine code (a cubin). Any other gets PTX, NVIDIA's portable
  // assembly language, which the driver finishes compiling.
  const int known = nearest_known(architecture);
  const bool is_known = known == architecture;
  const std::string target =
      fmt::format("--gpu-architecture={}_{}", is_known ? "sm" : "compute", known);
  // By default the compiler turns a * b + c into a fused multiply-add, which rounds once and not
  // twice. A fused kernel would then differ in its last bits from the same ops run one by one.
  const std::array options = {target.c_str(), "--std=c++17", "--fmad=false"};
  if (api.nvrtcCompileProgram(program, options.size(), options.data()) != NVRTC_SUCCESS) {
    const std::string log = read(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
    fail<DeviceError>("NVRTC could not compile a kernel.\n{}\n{}", log.c_str(), source);
  }
  return is_known ? read(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN)
                  : read(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX);
}

std::vector<std::string> compile_kernels(std::span<const std::string> sources, int architecture) {
  std::vector<std::string> images(sources.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < sources.size(); i = next++) {
      images[i] = compile_kernel(sources[i], architecture);
    }
  };
  const size_t cores = std::max(1U, std::thread::hardware_concurrency());
  std::vector<std::future<void>> workers(std::min(cores, sources.size()));
  for (auto& worker : workers) worker = std::async(std::launch::async, work);
  for (auto& worker : workers) worker.get();
  return images;
}

}  // namespace wick::cuda
