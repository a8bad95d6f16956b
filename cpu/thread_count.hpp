// The default number of threads for an op.
#pragma once

#include <filesystem>
#include <optional>

namespace wick {

// OMP_NUM_THREADS if that is set. Otherwise one for each core that the process may run on, but no
// more than its quota.
int default_thread_count();

// The CPU quota of the process's control groups, in cores and rounded up, if they set one. `root`
// is the folder that holds proc/ and sys/.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace wick
