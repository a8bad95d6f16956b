// A host that knows nothing of Wick. It loads plugin.cpp, runs it on a thread that ends, and
// unloads it, many times over. That must use up no POSIX keys, and leave the host's own key alone.
#include <dlfcn.h>
#include <pthread.h>

#include <thread>

int main(int argc, char** argv) {
  pthread_key_t own{};
  if (argc != 2 || pthread_key_create(&own, nullptr) != 0) return 2;
  bool is_intact = true;
  for (int i = 0; i < 300; ++i) {
    void* plugin = dlopen(argv[1], RTLD_NOW);
    if (plugin == nullptr) return 2;
    std::thread([&] {
      pthread_setspecific(own, &own);
      reinterpret_cast<void (*)()>(dlsym(plugin, "work"))();
      is_intact = is_intact && pthread_getspecific(own) == &own;
    }).join();
    dlclose(plugin);
  }
  pthread_key_t next{};
  return is_intact && pthread_key_create(&next, nullptr) == 0 && next < own + 20 ? 0 : 1;
}
