// How many threads an op may use when the program has not said.
#pragma once

#include <filesystem>
#include <optional>

namespace wick {

// OMP_NUM_THREADS if that is set. Otherwise one for each core that the process may run on, but no
// more than its quota.
int default_thread_count();

// How many cores' worth of time the process's control groups allow it, rounded up, if they set a
// limit. `root` is the folder that holds proc/ and sys/.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace wick
