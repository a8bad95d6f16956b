// Instructions at the edges where PTX differs from C++, against answers worked out by hand.
//
// The ordinary cases are covered wherever a suite compares a kernel's results with the CPU's.
#include <fmt/format.h>

#include "bare_gpu.hpp"

namespace {

struct Example {
  const char* ptx;  // %0 is the result, and %1 to %3 are the inputs
  std::array<uint32_t, 3> inputs;
  uint32_t result;
};

uint32_t f(float x) { return std::bit_cast<uint32_t>(x); }
uint32_t s(int x) { return x; }

// All in one kernel. Registers of .b32 may hold floats as well as integers.
void check_all(const std::vector<Example>& examples) {
  std::string body;
  std::vector<int> slots;
  for (const Example& example : examples) {
    body += fmt::format(R"(asm("{{ .reg .pred p; .reg .b16 h; .reg .b32 r; .reg .b64 w; {0}; }}")"
                        R"( : "=r"(x[{1}]) : "r"(x[{1}]), "r"(x[{1} + 1]), "r"(x[{1} + 2]));)",
                        example.ptx, slots.size());
    slots.insert(slots.end(), example.inputs.begin(), example.inputs.end());
  }
  const BareGpu gpu;
  const CUdeviceptr x = gpu.upload(slots);
  gpu.launch(body, 1, 1, x);
  slots = gpu.download(x, slots.size());
  for (size_t i = 0; i < examples.size(); ++i) {
    CAPTURE(examples[i].ptx, examples[i].inputs);
    CHECK(s(slots[3 * i]) == examples[i].result);
  }
}

// What each of a warp's first eight lanes computes.
std::vector<int> first_lanes(const std::string& body) {
  const BareGpu gpu;
  const CUdeviceptr x = gpu.upload(std::vector<int>(32));
  gpu.launch(body, 1, 32, x);
  return gpu.download(x, 8);
}

}  // namespace

TEST_CASE("integers wrap, and keep their sign only where they have one") {
  check_all({
      {"mul.hi.u32 %0, %1, %2", {0xFFFFFFFF, 4}, 3},
      {"mul.hi.s32 %0, %1, %2", {s(-1), 4}, s(-1)},
      {"mad.hi.u32 %0, %1, %2, %3", {0x80000000, 6, 10}, 13},
      {"mul.wide.s32 w, %1, %2; mov.b64 {r, %0}, w", {s(-2), 3}, s(-1)},
      {"mov.b64 w, {%1, %2}; mul.hi.u64 w, w, w; cvt.u32.u64 %0, w", {0, 3}, 9},
      {"add.u32 r, %1, %2; shr.u32 %0, r, 1", {0xFFFFFFFF, 3}, 1},
      {"div.s32 %0, %1, %2", {s(-7), 2}, s(-3)},
      {"rem.s32 %0, %1, %2", {s(-7), 2}, s(-1)},
      {"div.s32 %0, %1, %2", {0x80000000, s(-1)}, 0x80000000},
      {"min.s32 %0, %1, %2", {s(-1), 1}, s(-1)},
      {"min.u32 %0, %1, %2", {s(-1), 1}, 1},
      {"abs.s32 %0, %1", {s(-5)}, 5},
      {"add.cc.u32 r, %1, %2; addc.u32 %0, %3, 0", {0xFFFFFFFF, 1, 5}, 6},
      {"sub.cc.u32 r, %1, %2; subc.u32 %0, %3, 0", {0, 1, 5}, 4},
      {"mad.lo.cc.u32 r, %1, %2, %3; madc.hi.u32 %0, %1, %2, 0", {0xFFFFFFFF, 2, 2}, 2},
  });
}

TEST_CASE("shifts and bit fields have an answer for every count") {
  check_all({
      {"shl.b32 %0, %1, %2", {1, 32}, 0},
      {"shr.s32 %0, %1, %2", {s(-8), 100}, s(-1)},
      {"shr.u32 %0, %1, %2", {s(-8), 100}, 0},
      {"shf.l.wrap.b32 %0, %1, %2, %3", {0xAB000000, 0xCD, 40}, 0xCDAB},
      {"shf.r.clamp.b32 %0, %1, %2, %3", {0xAB, 0xCD, 40}, 0xCD},
      {"bfe.u32 %0, %1, %2, %3", {0xABCD, 4, 8}, 0xBC},
      {"bfe.s32 %0, %1, %2, %3", {0xABCD, 4, 8}, 0xFFFFFFBC},
      {"bfi.b32 %0, %1, %2, %3, 4", {0xF5, 0xABCD, 8}, 0xA5CD},
      {"prmt.b32 %0, %1, %2, %3", {0x33221180, 0x77665544, 0x8074}, 0xFF807744},
      {"lop3.b32 %0, %1, %2, %3, 0xEA", {0b1100, 0b1010, 0b0001}, 0b1001},  // a & b | c
      {"popc.b32 %0, %1", {0xF0F0}, 8},
      {"clz.b32 %0, %1", {0}, 32},
      {"bfind.u32 %0, %1", {0x90}, 7},
      {"brev.b32 %0, %1", {3}, 0xC0000000},
  });
}

TEST_CASE("floats round as each instruction asks") {
  const uint32_t tiny = f(0x1p-30F);
  const uint32_t nan = f(kNan);
  check_all({
      {"add.rn.f32 %0, %1, %2", {f(1), tiny}, f(1)},
      {"add.rp.f32 %0, %1, %2", {f(1), tiny}, f(1) + 1},
      {"sub.rz.f32 %0, %1, %2", {f(1), tiny}, f(1) - 1},
      {"fma.rm.f32 %0, %1, %2, %3", {f(-1), f(1), f(-0x1p-30F)}, f(-1) + 1},
      {"fma.rn.f32 %0, %1, %2, %3", {f(1) + 1, f(1) - 2, f(-1)}, f(-0x1p-46F)},
      {"mul.f32 %0, %1, %2", {1, f(2)}, 2},  // a subnormal number
      {"mul.ftz.f32 %0, %1, %2", {1, f(2)}, 0},
      {"add.sat.f32 %0, %1, %2", {f(0.75), f(0.5)}, f(1)},
      {"max.f32 %0, %1, %2", {nan, f(-3)}, f(-3)},
      {"min.f32 %0, %1, %2", {f(0), f(-0.0F)}, f(-0.0F)},
      {"copysign.f32 %0, %1, %2", {f(-1), f(3)}, f(-3)},
      {"setp.ne.f32 p, %1, %2; selp.b32 %0, 1, 0, p", {nan, f(1)}, 0},
      {"setp.ltu.f32 p, %1, %2; selp.b32 %0, 1, 0, p", {nan, f(1)}, 1},
  });
}

TEST_CASE("conversions round, saturate and extend") {
  check_all({
      {"cvt.rni.s32.f32 %0, %1", {f(2.5)}, 2},
      {"cvt.rmi.s32.f32 %0, %1", {f(-2.5)}, s(-3)},
      {"cvt.rzi.s32.f32 %0, %1", {f(1e10)}, 0x7FFFFFFF},
      {"cvt.rzi.u32.f32 %0, %1", {f(-5)}, 0},
      {"cvt.rzi.s32.f32 %0, %1", {f(kNan)}, 0},
      {"cvt.rpi.f32.f32 %0, %1", {f(-2.5)}, f(-2)},
      {"cvt.rz.f32.u32 %0, %1", {0xFFFFFFFF}, f(0x1p32F) - 1},
      {"cvt.s32.s8 %0, %1", {0x180}, s(-128)},
      {"cvt.rn.f16.f32 h, %1; cvt.u32.u16 %0, h", {f(65520)}, 0x7C00},  // infinity
      {"cvt.rn.f16.f32 h, %1; cvt.f32.f16 %0, h", {f(2049)}, f(2048)},  // a tie goes to even
      {"cvt.rn.bf16.f32 h, %1; cvt.f32.bf16 %0, h", {f(259)}, f(260)},
      {"cvt.rn.bf16x2.f32 %0, %1, %2", {f(1), f(kNan)}, 0x3F807FFF},
  });
}

TEST_CASE("lanes exchange values, and meet again after a branch") {
  using Ints = std::vector<int>;
  CHECK(first_lanes("x[i] = __shfl_xor_sync(~0U, i, 3);") == Ints{3, 2, 1, 0, 7, 6, 5, 4});
  CHECK(first_lanes("x[i] = __shfl_up_sync(~0U, i, 1, 4);") == Ints{0, 0, 1, 2, 4, 4, 5, 6});
  CHECK(first_lanes("x[i] = __shfl_down_sync(~0U, i, 1, 4);") == Ints{1, 2, 3, 3, 5, 6, 7, 7});
  CHECK(first_lanes("x[i] = __shfl_sync(~0U, i, 2, 4);") == Ints{2, 2, 2, 2, 6, 6, 6, 6});
  CHECK(first_lanes("x[i] = __ballot_sync(~0U, i < 3);") == Ints(8, 0b111));
  CHECK(first_lanes("x[i] = __any_sync(~0U, i == 9) + 2 * __all_sync(~0U, i);") == Ints(8, 1));

  // Each lane counts its own number of Collatz steps, and then takes its neighbour's count.
  CHECK(first_lanes("for (int v = i + 1; v != 1; ++n) v = v % 2 ? 3 * v + 1 : v / 2;"
                    "x[i] = __shfl_xor_sync(~0U, n, 1);") == Ints{1, 0, 2, 7, 8, 5, 3, 16});
}
