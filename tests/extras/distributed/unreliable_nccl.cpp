// An NCCL for one rank, whose network fails during the second sum. It says when it is aborted, and
// when its own exit handler runs, so that a test can see in which order those come.
#include <nccl.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

namespace {

std::atomic<int> sums = 0;

}  // namespace

// With one rank, a collective in place has nothing to do.
// NOLINTBEGIN(readability-named-parameter, readability-identifier-naming)
const char* ncclGetErrorString(ncclResult_t) { return "the cable is out"; }
ncclResult_t ncclGetUniqueId(ncclUniqueId*) { return ncclSuccess; }

ncclResult_t ncclCommInitRank(ncclComm_t*, int, ncclUniqueId, int) {
  std::atexit([] { std::puts("NCCL is unloaded"); });
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void*, void*, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t,
                           cudaStream_t) {
  ++sums;
  return ncclSuccess;
}

ncclResult_t ncclBroadcast(const void*, void*, size_t, ncclDataType_t, int, ncclComm_t,
                           cudaStream_t) {
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* asyncError) {
  *asyncError = sums < 2 ? ncclSuccess : ncclRemoteError;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t) {
  std::puts("the communicator is aborted");
  return ncclSuccess;
}
// NOLINTEND(readability-named-parameter, readability-identifier-naming)
