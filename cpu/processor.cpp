// Refusing a processor that lacks the instructions this build was compiled for.
//
// The kernels are built for the option cpu_target, by default the builder's own processor. On an
// older one they would die with "Illegal instruction", and so might any other code: an inline
// function such as std::vector's is kept once in a program, and the linker may keep the kernels'
// copy. An exception would come too late, so the check runs before all static initialisers, and
// calls only the C library.
#include "processor.hpp"

#include <cstdio>
#include <cstdlib>

namespace wick::cpu {

#ifdef __x86_64__

// This file has the kernels' flags, so that the compiler's macros say what they use: each is 1 or
// undefined. The attribute keeps the check itself to instructions that every x86-64 has.
#define WICK_TEXT(macro) #macro
#define WICK_REQUIRE(macro, name) \
  if (WICK_TEXT(macro)[0] == '1' && !__builtin_cpu_supports(name)) missing = name

[[gnu::constructor(101), gnu::target("arch=x86-64")]] void require_suitable_processor() {
  __builtin_cpu_init();
  const char* missing = nullptr;  // in the end, the oldest extension that is
  WICK_REQUIRE(__AVX512FP16__, "avx512fp16");
  WICK_REQUIRE(__AVX512BF16__, "avx512bf16");
  WICK_REQUIRE(__GFNI__, "gfni");
  WICK_REQUIRE(__AVX512BITALG__, "avx512bitalg");
  WICK_REQUIRE(__AVX512VPOPCNTDQ__, "avx512vpopcntdq");
  WICK_REQUIRE(__AVX512VBMI2__, "avx512vbmi2");
  WICK_REQUIRE(__AVX512VNNI__, "avx512vnni");
  WICK_REQUIRE(__AVX512VBMI__, "avx512vbmi");
  WICK_REQUIRE(__AVX512VL__, "avx512vl");
  WICK_REQUIRE(__AVX512BW__, "avx512bw");
  WICK_REQUIRE(__AVX512DQ__, "avx512dq");
  WICK_REQUIRE(__AVX512F__, "avx512f");
  WICK_REQUIRE(__BMI2__, "bmi2");
  WICK_REQUIRE(__BMI__, "bmi");
  WICK_REQUIRE(__FMA__, "fma");
  WICK_REQUIRE(__AVX2__, "avx2");
  WICK_REQUIRE(__AVX__, "avx");
  WICK_REQUIRE(__POPCNT__, "popcnt");
  WICK_REQUIRE(__SSE4A__, "sse4a");
  WICK_REQUIRE(__SSE4_2__, "sse4.2");
  WICK_REQUIRE(__SSE4_1__, "sse4.1");
  WICK_REQUIRE(__SSSE3__, "ssse3");
  if (missing == nullptr) return;
  std::fprintf(stderr,
               "wick: this build is for another processor: it uses %s, which this one lacks. "
               "Build Wick here, or with a -Dcpu_target that both have, such as x86-64 for any.\n",
               missing);
  std::_Exit(EXIT_FAILURE);
}

#else

void require_suitable_processor() {}  // only x86-64 has a check

#endif

}  // namespace wick::cpu
