# Without errno and traps to preserve, the compiler may vectorise sqrt and branches; no result changes.
kernel_args = ['-DEIGEN_DONT_PARALLELIZE', '-fno-math-errno', '-fno-trapping-math']
kernel_args += '-fopenmp-simd'  # heeds `#pragma omp simd`, and needs no OpenMP library
# With AVX-512, the compiler's loops must use vectors as wide as the hand-written ones beside them.
kernel_args += cpp.get_supported_arguments('-mprefer-vector-width=512')
# GCC warns of its own AVX-512 intrinsics, and of vector types as template arguments.
kernel_args += cpp.get_supported_arguments('-Wno-ignored-attributes')
if cpp.get_id() == 'gcc'
  kernel_args += ['-Wno-maybe-uninitialized', '-Wno-uninitialized']
else
  kernel_args += '-Wno-pass-failed'  # an `omp simd` loop over a dtype that has no vector form
endif
# Eigen 3.4 uses ARM's fused multiply-add without noting so, and its tanh then stops short of 1.
if host_machine.cpu_family() == 'aarch64'
  kernel_args += '-DEIGEN_VECTORIZE_FMA='
endif
if get_option('blas') != ''
  kernel_args += '-DEIGEN_USE_BLAS'
  links += dependency(get_option('blas'))
endif

# A subproject gets its parent's build type, by default debug, and Eigen is unusably slow in that.
kernel_options = meson.is_subproject() ? ['optimization=3', 'debug=false', 'b_ndebug=true'] : []

kernel_sources = files(
  'kernels/attention.cpp', 'kernels/bands.cpp', 'kernels/batch_norm.cpp', 'kernels/bilinear.cpp',
  'kernels/convolution.cpp', 'kernels/copy.cpp', 'kernels/depthwise.cpp',
  'kernels/eigen_product.cpp', 'kernels/elements.cpp',
  'kernels/elementwise.cpp', 'kernels/entry.cpp', 'kernels/fused.cpp', 'kernels/gemm.cpp',
  'kernels/generate.cpp', 'kernels/indexing.cpp', 'kernels/layer_norm.cpp', 'kernels/matmul.cpp',
  'kernels/narrow_step.cpp', 'kernels/pooling.cpp', 'kernels/processor.cpp', 'kernels/reduce.cpp',
  'kernels/rows.cpp', 'kernels/short_program.cpp', 'kernels/softmax.cpp', 'kernels/sort.cpp',
  'kernels/tile_machine.cpp', 'kernels/topk.cpp', 'kernels/unsorted.cpp')

# Only the kernels are built for a particular processor, once for each level (level.hpp).
levels = [get_option('cpu_target')]
if levels == ['any']
  is_x86_64 = host_machine.cpu_family() == 'x86_64'
  levels = is_x86_64 ? ['x86-64-v4', 'x86-64-v3', 'x86-64'] : ['']
endif

level_rows = ''
level_objects = []  # linked and private
plain_level = []    # or else, with no flag for a processor, there is nothing to keep apart
foreach level : levels
  symbol = 'wick_level_' + level.underscorify()
  level_rows += 'WICK_ROW(@0@, "@1@")'.format(symbol, level)
  # A static initialiser would run on every processor, and Eigen has one unless told.
  arguments = kernel_args + ['-DWICK_LEVEL=' + symbol, '-DEIGEN_NO_IO']
  if level != ''
    arguments += ['-march=' + level] + cpp.get_supported_arguments('-fno-gnu-unique')
  endif
  # Fetches a line that is about to be written, taking it from the other cores. No level includes this
  # instruction, but the few processors with AVX2 that lack it pass over it.
  if level in ['x86-64-v3', 'x86-64-v4']
    arguments += '-mprfchw'
  endif
  # Few processors still need the fallback, so it is built a third smaller, with less unrolling.
  if level == 'x86-64' and levels.length() > 1 and get_option('optimization') == '3'
    arguments += '-O2'
  endif
  archive = static_library('wick-kernels-' + level, kernel_sources, cpp_args: arguments,
                           override_options: kernel_options + ['b_lto=false'],
                           dependencies: [core_dep, eigen, threads])
  if level == ''
    plain_level += archive.extract_all_objects(recursive: false)
    continue
  endif

  linked = custom_target(input: archive, output: symbol + '.linked', command: [
    find_program('ld'), '--relocatable', '--force-group-allocation', '--whole-archive', '@INPUT@',
    '-o', '@OUTPUT@'])
  level_objects += custom_target(input: linked, output: symbol + '.o', command: [
    find_program('objcopy'), '--keep-global-symbol', symbol, '@INPUT@', '@OUTPUT@'])
endforeach

parts += static_library('wick-cpu',
  'backend.cpp', 'level.cpp', 'memory.cpp', 'parallel.cpp', 'real_time.cpp',
  level_objects, objects: plain_level, cpp_args: '-DWICK_LEVELS=' + level_rows,
  override_options: kernel_options, dependencies: [core_dep, threads])
cpu_dep = declare_dependency(include_directories: '.', dependencies: core_dep)  # for the tests
