# Only the kernels are built for a particular processor. Without errno and traps to preserve,
# the compiler may vectorise sqrt and branches; no result changes.
kernel_args = ['-DEIGEN_DONT_PARALLELIZE', '-fno-math-errno', '-fno-trapping-math']
kernel_args += '-fopenmp-simd'  # heeds `#pragma omp simd`, and needs no OpenMP library
if get_option('cpu_target') != ''
  kernel_args += '-march=' + get_option('cpu_target')
endif
# With AVX-512, the compiler's loops must use vectors as wide as the hand-written ones beside them.
kernel_args += cpp.get_supported_arguments('-mprefer-vector-width=512')
# GCC warns of its own AVX-512 intrinsics, and of vector types as template arguments.
kernel_args += cpp.get_supported_arguments('-Wno-ignored-attributes')
if cpp.get_id() == 'gcc'
  kernel_args += ['-Wno-maybe-uninitialized', '-Wno-uninitialized']
else
  kernel_args += '-Wno-pass-failed'  # an `omp simd` loop over a dtype that has no vector form
endif
if get_option('blas') != ''
  kernel_args += '-DEIGEN_USE_BLAS'
  links += dependency(get_option('blas'))
endif

# A subproject gets its parent's build type, by default debug, and Eigen is unusably slow in that.
kernel_options = meson.is_subproject() ? ['optimization=3', 'debug=false', 'b_ndebug=true'] : []

parts += static_library('wick-cpu',
  'backend.cpp', 'bands.cpp', 'copy.cpp', 'eigen_product.cpp', 'elements.cpp', 'elementwise.cpp',
  'gemm.cpp', 'generate.cpp', 'indexing.cpp', 'matmul.cpp', 'memory.cpp', 'narrow_step.cpp',
  'parallel.cpp', 'processor.cpp', 'reduce.cpp', 'rows.cpp', 'sort.cpp', 'thread_count.cpp',
  'tile_machine.cpp',
  'fused.cpp', 'attention.cpp', 'batch_norm.cpp', 'convolution.cpp', 'depthwise.cpp',
  'layer_norm.cpp', 'pooling.cpp', 'softmax.cpp', 'topk.cpp', 'unsorted.cpp',
  cpp_args: kernel_args, override_options: kernel_options,
  dependencies: [core_dep, eigen, threads])
cpu_dep = declare_dependency(include_directories: '.', dependencies: core_dep)  # for the tests
