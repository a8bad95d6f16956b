// system.hpp for Windows, with MinGW-w64. Files are opened by the calls that take UTF-16, since the
// others cannot name every file.
#include <fcntl.h>
#include <io.h>
#include <windows.h>

#include <bit>

#include "system.hpp"

namespace wick::os {

namespace {

// Windows refuses to open or replace a file that another handle has open, where POSIX would wait or
// go ahead. A virus scanner opens every new file for a moment, so such a refusal is waited out.
// Another save may hold a draft for long, but "access denied" may also be for good.
bool wait_out_refusals(const std::function<bool()>& attempt, int most_milliseconds) {
  for (int waited = 0; !attempt(); waited += 10) {
    const DWORD error = GetLastError();
    errno = std::system_category().default_error_condition(error).value();
    const int limit = error == ERROR_SHARING_VIOLATION ? most_milliseconds
                      : error == ERROR_ACCESS_DENIED   ? 2000
                                                       : 0;
    if (waited >= limit) return false;
    Sleep(10);
  }
  return true;
}

// Without FILE_SHARE_DELETE, nobody could rename the file while it is open. Without backup
// semantics, a folder could not be opened, and so not be told from a file that may not be read.
int open_file(const std::filesystem::path& path, bool writes) {
  HANDLE handle = INVALID_HANDLE_VALUE;
  const auto attempt = [&] {
    handle =
        CreateFileW(path.c_str(), writes ? GENERIC_WRITE : GENERIC_READ,
                    FILE_SHARE_READ | FILE_SHARE_DELETE | (writes ? 0 : FILE_SHARE_WRITE), nullptr,
                    writes ? OPEN_ALWAYS : OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, nullptr);
    return handle != INVALID_HANDLE_VALUE;
  };
  if (!wait_out_refusals(attempt, writes ? 600'000 : 2000)) return -1;
  return _open_osfhandle(reinterpret_cast<intptr_t>(handle), writes ? _O_WRONLY : _O_RDONLY);
}

}  // namespace

// Windows refuses a block that its memory and page file could never hold. Wine would try for
// minutes.
std::byte* allocate_aligned(int64_t bytes) {
  constexpr int64_t kBeyondAnyMachine = int64_t{1} << 42;
  return bytes < kBeyondAnyMachine ? static_cast<std::byte*>(_aligned_malloc(bytes, 64)) : nullptr;
}

void free_aligned(std::byte* block) { _aligned_free(block); }

int allowed_cores() {
  DWORD_PTR of_process = 0;
  DWORD_PTR of_system = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &of_process, &of_system);
  return of_process != 0 ? std::popcount(of_process) : std::thread::hardware_concurrency();
}

// A new thread here has the process's affinity already, and there are no signals to block.
std::jthread start_thread(const char* /*name*/, std::function<void()> body) {
  return std::jthread(std::move(body));
}

bool at_fork(void (*)(), void (*)(), void (*)()) { return true; }

void join_at_thread_exit(std::function<void()> join) { std::thread(std::move(join)).detach(); }

// GCC's std::filesystem would take the network path \\server\share for a folder of this drive.
std::filesystem::path full_path(const std::filesystem::path& path) {
  std::wstring full(GetFullPathNameW(path.c_str(), 0, nullptr, nullptr), L'\0');
  full.resize(GetFullPathNameW(path.c_str(), full.size(), full.data(), nullptr));
  if (!full.empty()) return full;
  throw std::filesystem::filesystem_error("", {int(GetLastError()), std::system_category()});
}

int open_to_read(const std::filesystem::path& path) { return open_file(path, /*writes=*/false); }

// The position is put back, because zlib may go on to read the same file from its start.
int64_t read_at(int file, char* to, int64_t count, int64_t offset) {
  const int64_t position = _telli64(file);
  const int got = _lseeki64(file, offset, SEEK_SET) < 0 ? -1 : _read(file, to, count);
  _lseeki64(file, position, SEEK_SET);
  return got;
}

bool is_writable(const std::filesystem::path& path) { return _waccess(path.c_str(), W_OK) == 0; }

// The lock is that the file is not shared for writing.
int open_locked(const std::filesystem::path& path) { return open_file(path, /*writes=*/true); }

bool replace(int file, const std::filesystem::path& from, const std::filesystem::path& to) {
  const auto attempt = [&] {
    return MoveFileExW(from.c_str(), to.c_str(),
                       MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH) != 0;
  };
  return _commit(file) == 0 && wait_out_refusals(attempt, 2000);
}

bool sync_folder(const std::filesystem::path& /*folder*/) { return true; }  // `replace` has done so

bool stderr_is_terminal() {
  const HANDLE console = GetStdHandle(STD_ERROR_HANDLE);
  DWORD mode = 0;
  return GetConsoleMode(console, &mode) &&
         SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
}

}  // namespace wick::os
