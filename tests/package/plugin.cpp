// A plug-in for host.cpp, built with Wick's flags as any program is.
#include <wick/wick.hpp>

extern "C" [[gnu::visibility("default")]] void f(const wick::Tensor& x, wick::Tensor& y) {
  y = (3 * x).square();
}

// For reloader.cpp.
extern "C" [[gnu::visibility("default")]] void work() {
  const wick::Tensor x = wick::ones({256, 256});
  wick::matmul(x, x.t()).tanh().sum().item<float>();
}
