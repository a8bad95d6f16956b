tensor_public = include_directories('include')
public_headers += tensor_public
tensor_dep = declare_dependency(include_directories: [tensor_public, '.'], dependencies: fmt)

# Only the kernels are built for a particular processor. Without errno and traps to preserve,
# the compiler may vectorise sqrt and branches; no result changes.
kernel_args = ['-DEIGEN_DONT_PARALLELIZE', '-fno-math-errno', '-fno-trapping-math']
kernel_args += '-fopenmp-simd'  # heeds `#pragma omp simd`, and needs no OpenMP library
if get_option('cpu_target') != ''
  kernel_args += '-march=' + get_option('cpu_target')
endif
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
  'cpu/copy.cpp', 'cpu/cpu_backend.cpp', 'cpu/eigen_product.cpp', 'cpu/elements.cpp',
  'cpu/elementwise.cpp', 'cpu/gemm.cpp', 'cpu/generate.cpp', 'cpu/indexing.cpp', 'cpu/matmul.cpp',
  'cpu/memory.cpp', 'cpu/parallel.cpp', 'cpu/processor.cpp', 'cpu/reduce.cpp', 'cpu/rows.cpp',
  'cpu/softmax.cpp', 'cpu/thread_count.cpp', 'cpu/tile_machine.cpp',
  cpp_args: kernel_args, override_options: kernel_options, implicit_include_directories: false,
  dependencies: [tensor_dep, eigen, threads])

parts += static_library('wick-tensor',
  'backend.cpp', 'caching_allocator.cpp', 'device.cpp', 'dims.cpp', 'dtype.cpp', 'instruction.cpp',
  'layout.cpp', 'off_tape.cpp', 'op.cpp', 'print.cpp', 'program.cpp', 'ranked.cpp', 'state_dict.cpp',
  'storage.cpp', 'strided_loop.cpp',
  'tape.cpp', 'tensor.cpp', 'trace.cpp', 'trace_output.cpp', 'validate.cpp',
  'ops/assemble.cpp', 'ops/binary.cpp', 'ops/compare.cpp', 'ops/creation.cpp', 'ops/indexing.cpp',
  'ops/matmul.cpp', 'ops/pointwise.cpp', 'ops/random.cpp', 'ops/reduce.cpp', 'ops/rows.cpp',
  'ops/statistics.cpp', 'ops/transfer.cpp', 'ops/unary.cpp', 'ops/views.cpp', 'ops/window.cpp',
  'ops/write.cpp',
  dependencies: [tensor_dep, json])
