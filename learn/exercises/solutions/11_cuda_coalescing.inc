// A warp takes 32 neighbouring columns, and the block's 16 warps share the rows.
constexpr Dim2 kGrid = {4, 1};
constexpr Dim2 kBlock = {32, 16};
const char* const kKernel = R"(
extern "C" __global__ void column_sums(const float* x, float* y, int n) {
  __shared__ float sums[16][32];  // a lane keeps to one column of this, and so to one bank
  const int lane = threadIdx.x;
  const int warp = threadIdx.y;
  const int column = blockIdx.x * 32 + lane;

  // A thread past the last column must not return early: it has to reach the barriers.
  float sum = 0;
  if (column < 104) {
    for (int row = warp; row < n; row += 16) sum += x[row * 104 + column];
  }
  sums[warp][lane] = sum;

  for (int half = 8; half > 0; half /= 2) {
    __syncthreads();
    if (warp < half) sums[warp][lane] += sums[warp + half][lane];
  }
  if (warp == 0 && column < 104) y[column] = sums[0][lane];
}
)";
