// A thin layer over the real NVRTC. It stops at PTX, and remembers what it has compiled.
//
// Asked for sm_90, NVRTC would go on from PTX to machine code, which takes as long again and which
// we cannot run. So we ask for compute_90, and hand back the PTX where the machine code was wanted:
// cuModuleLoadData takes either.
//
// The tests need thousands of kernels, many of them in every test program. Each result is kept in
// the folder WICK_EMULATOR_CACHE, under a hash of all that went into it.
#include <cuda.h>
#include <dlfcn.h>
#include <nvrtc.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <utility>
#include <vector>

#include "fault.hpp"
#include "switches.hpp"

using namespace wick::emulator;
namespace fs = std::filesystem;

namespace {

// The real library has our name, so it must be opened by its path: the next one on LD_LIBRARY_PATH,
// or else that of the toolkit which we were built with.
void* open_real_library() {
  std::istringstream folders(fmt::format("{}:{}", setting("LD_LIBRARY_PATH"), WICK_CUDA_LIBRARIES));
  for (std::string folder; std::getline(folders, folder, ':');) {
    // NVRTC opens this one by name alone, which finds it once it is loaded. Our folder has none.
    if (dlopen((folder + "/" WICK_NVRTC_BUILTINS).c_str(), RTLD_LAZY) == nullptr) continue;
    if (void* library = dlopen((folder + "/" WICK_NVRTC).c_str(), RTLD_LAZY)) return library;
  }
  abort_with(Fault("the real " WICK_NVRTC " is not on LD_LIBRARY_PATH or in " WICK_CUDA_LIBRARIES),
             "NVRTC");
}

void* find_real(const char* name) {
  static void* const library = open_real_library();
  return dlsym(library, name);
}

#define WICK_REAL(name) reinterpret_cast<decltype(&(name))>(find_real(#name))

struct Program {
  nvrtcProgram real = nullptr;
  std::string inputs;  // the source and the headers, as one text
  std::string ptx;
};

Program& program_of(nvrtcProgram handle) { return *reinterpret_cast<Program*>(handle); }

// Empty if there is no cache.
fs::path cache_file_for(const std::string& inputs, const std::vector<std::string>& options) {
  const fs::path folder = setting("WICK_EMULATOR_CACHE");
  if (folder.empty()) return {};
  int major = 0;
  int minor = 0;
  WICK_REAL(nvrtcVersion)(&major, &minor);
  std::string key = fmt::format("{}.{} {}", major, minor, inputs);
  for (const std::string& option : options) key += '\0' + option;
  return folder / fmt::format("{:016x}-{}.ptx", std::hash<std::string>()(key), key.size());
}

// Other processes share the folder, so the file gets its name only once it is whole. A folder that
// cannot be written costs only time.
void remember(const fs::path& file, const std::string& ptx) {
  std::error_code ignored;
  fs::create_directories(file.parent_path(), ignored);
  const fs::path draft = fmt::format("{}.{}", file.string(), gettid());
  if (std::ofstream(draft) << ptx << std::flush) fs::rename(draft, file, ignored);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NVIDIA's are in another style

nvrtcResult nvrtcCreateProgram(nvrtcProgram* handle, const char* source, const char* name,
                               int header_count, const char* const* headers,
                               const char* const* header_names) {
  auto* program = new Program{.inputs = source, .ptx = ""};
  for (int i = 0; i < header_count; ++i) {
    program->inputs += fmt::format("{0}{1}{0}{2}", '\0', header_names[i], headers[i]);
  }
  *handle = reinterpret_cast<nvrtcProgram>(program);
  return WICK_REAL(nvrtcCreateProgram)(&program->real, source, name, header_count, headers,
                                       header_names);
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* handle) {
  const std::unique_ptr<Program> program(&program_of(std::exchange(*handle, nullptr)));
  return WICK_REAL(nvrtcDestroyProgram)(&program->real);
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram handle, int count, const char* const* given) {
  Program& program = program_of(handle);
  std::vector<std::string> options(given, given + count);
  for (std::string& option : options) {
    if (const size_t at = option.find("=sm_"); at != std::string::npos) {
      option.replace(at, std::strlen("=sm_"), "=compute_");
    }
  }

#if CUDA_VERSION >= 12090  // the same PTX, a sixth sooner
  options.insert(options.end(), {"--minimal", "--no-cache"});
#endif

  const fs::path file = cache_file_for(program.inputs, options);
  if (std::ifstream known(file); std::getline(known, program.ptx, '\0')) return NVRTC_SUCCESS;

  std::vector<const char*> pointers(options.size());
  std::ranges::transform(options, pointers.begin(), &std::string::c_str);
  nvrtcResult result =
      WICK_REAL(nvrtcCompileProgram)(program.real, std::ssize(pointers), pointers.data());
  size_t size = 0;
  if (result == NVRTC_SUCCESS) result = WICK_REAL(nvrtcGetPTXSize)(program.real, &size);
  if (result != NVRTC_SUCCESS) return result;
  program.ptx.resize(size - 1);  // NVRTC counts the final zero
  result = WICK_REAL(nvrtcGetPTX)(program.real, program.ptx.data());
  if (result == NVRTC_SUCCESS && !file.empty()) remember(file, program.ptx);
  return result;
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram handle, size_t* size) {
  *size = program_of(handle).ptx.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTX(nvrtcProgram handle, char* ptx) {
  const std::string& text = program_of(handle).ptx;
  std::copy_n(text.c_str(), text.size() + 1, ptx);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram handle, size_t* size) {
  return nvrtcGetPTXSize(handle, size);
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram handle, char* cubin) { return nvrtcGetPTX(handle, cubin); }

// ---- The rest is only passed on ----

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram handle, size_t* size) {
  return WICK_REAL(nvrtcGetProgramLogSize)(program_of(handle).real, size);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram handle, char* log) {
  return WICK_REAL(nvrtcGetProgramLog)(program_of(handle).real, log);
}

const char* nvrtcGetErrorString(nvrtcResult result) {
  return WICK_REAL(nvrtcGetErrorString)(result);
}

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  return WICK_REAL(nvrtcGetNumSupportedArchs)(count);
}

nvrtcResult nvrtcGetSupportedArchs(int* architectures) {
  return WICK_REAL(nvrtcGetSupportedArchs)(architectures);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
