const char* const kKernels = R"(
extern "C" __global__ void relu(const float* x, float* y, int n) {
  const int i = blockIdx.x * 64 + threadIdx.x;
  if (i < n) y[i] = x[i] > 0 ? x[i] : 0;
}

extern "C" __global__ void row_sums(const float* x, float* y, int n) {
  __shared__ float sums[64];
  const int t = threadIdx.x;
  const float* row = x + blockIdx.x * n;

  // Neighbouring threads read neighbouring elements, so the loads are coalesced.
  float sum = 0;
  for (int j = t; j < n; j += 64) sum += row[j];
  sums[t] = sum;

  // Add the upper half to the lower, until one sum is left: 6 rounds in place of 63 additions in a
  // row. The barrier is outside the `if`, because every thread has to reach it.
  for (int half = 32; half > 0; half /= 2) {
    __syncthreads();
    if (t < half) sums[t] += sums[t + half];
  }
  if (t == 0) y[blockIdx.x] = sums[0];
}
)";
