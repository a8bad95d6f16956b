// Opens plugin.cpp, and hands it tensors in three ways that need the two to share one Wick. Each
// prints its result, or its error.
#include <dlfcn.h>

#include <iostream>
#include <wick/wick.hpp>

using namespace wick;

int main(int argc, char** argv) {
  void* plugin = argc == 2 ? dlopen(argv[1], RTLD_NOW) : nullptr;
  if (plugin == nullptr) return 2;
  const auto f = [call = reinterpret_cast<void (*)(const Tensor&, Tensor&)>(dlsym(plugin, "f"))](
                     const Tensor& x) {
    Tensor y;
    call(x, y);
    return y;
  };
  const auto report = [](const char* name, const auto& find) {
    try {
      const auto value = find();
      std::cout << name << ' ' << value << '\n';
    } catch (const Error& error) {
      std::cout << error.what() << '\n';
    }
  };

  const Tensor x = ones({1}).requires_grad_();
  report("gradient", [&] { return grad((f(x) + x).sum(), {x})[0].item<float>(); });
  report("tape", [&] {
    const NoGradGuard no_grad;
    return f(x).requires_grad();
  });
  report("compiled",
         [&] { return compile([&] { return f(ones({2}) * 2); })().sum().item<float>(); });
}
