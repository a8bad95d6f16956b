# Without errno and traps, the compiler can vectorise sqrt and branches. No result changes.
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
# Eigen 3.4 uses ARM's fused multiply-add without defining this macro, and its tanh then never
# reaches 1.
if host_machine.cpu_family() == 'aarch64'
  kernel_args += '-DEIGEN_VECTORIZE_FMA='
endif
if get_option('blas') != ''
  kernel_args += '-DEIGEN_USE_BLAS'
  links += dependency(get_option('blas'))
endif

# A subproject inherits its parent's build type, by default debug, where Eigen is unusably slow.
kernel_options = meson.is_subproject() ? ['optimization=3', 'debug=false', 'b_ndebug=true'] : []

cpu_dep = declare_dependency(include_directories: '.', dependencies: [core_dep, threads])
kernels_dep = declare_dependency(include_directories: 'kernels', dependencies: [cpu_dep, eigen])

kernel_sources = files(
  'kernels/attention/attention.cpp', 'kernels/batch_tiles.cpp', 'kernels/convolution/bilinear.cpp',
  'kernels/convolution/convolution.cpp', 'kernels/convolution/depthwise.cpp',
  'kernels/convolution/pooling.cpp', 'kernels/elementwise/elementwise.cpp',
  'kernels/elementwise/generate.cpp', 'kernels/elementwise/interpreter.cpp', 'kernels/entry.cpp',
  'kernels/fused.cpp', 'kernels/indexing/indexing.cpp', 'kernels/indexing/nonzero.cpp',
  'kernels/indexing/scatter.cpp', 'kernels/indexing/sort.cpp', 'kernels/indexing/topk.cpp',
  'kernels/loops/elements.cpp', 'kernels/matmul/gemm.cpp', 'kernels/matmul/gemv.cpp',
  'kernels/matmul/matmul.cpp', 'kernels/reductions/layer_norm.cpp',
  'kernels/reductions/map_reduce.cpp', 'kernels/reductions/reduce.cpp',
  'kernels/reductions/rows.cpp', 'kernels/reductions/softmax.cpp')

# Only the kernels are built for a particular processor, once for each ISA target (isa_target.hpp).
# x86-64 calls its targets microarchitecture levels, hence the names below.
levels = [get_option('cpu_target')]
if levels == ['any']
  is_x86_64 = host_machine.cpu_family() == 'x86_64'
  # Keeping several targets apart takes ELF's tools. macOS and Windows get the one that is commonest.
  x86_levels = is_linux ? ['x86-64-v4', 'x86-64-v3', 'x86-64'] : ['x86-64-v3']
  levels = is_x86_64 ? x86_levels : ['']
endif

level_rows = ''
local_level = {}  # the best target that this machine can run
isa_objects = []  # one object for each target, with all symbols local but its table
plain_level = []  # used instead if no target is named, and outside Linux
foreach level : levels
  symbol = 'wick_level_' + level.underscorify()
  row = 'WICK_ROW(@0@, "@1@")'.format(symbol, level == '' ? 'default' : level)
  level_rows += row
  # A static initialiser would run on every processor, and Eigen has one without EIGEN_NO_IO.
  arguments = kernel_args + ['-DWICK_ISA_TARGET=' + symbol, '-DEIGEN_NO_IO']
  if level != ''
    # objcopy cannot hide symbols in code that is left for link-time optimisation to compile.
    arguments += '-fno-lto'
    arguments += ['-march=' + level] + cpp.get_supported_arguments('-fno-gnu-unique')
  endif
  # PREFETCHW fetches a cache line for writing, taking it from the other cores. No level includes
  # this instruction, but the few AVX2 processors that lack it treat it as a no-op.
  if level in ['x86-64-v3', 'x86-64-v4']
    arguments += '-mprfchw'
  endif
  # Few processors still need the baseline target, so -O2 builds it a third smaller.
  if level == 'x86-64' and levels.length() > 1 and get_option('optimization') == '3'
    arguments += '-O2'
  endif
  # A fuzzer is guided by the code that parses and validates, so the kernels get no `coverage`.
  kernels = {'cpp_args': arguments, 'dependencies': kernels_dep}
  check = static_library('wick-check-' + level, 'kernels/processor.cpp', kwargs: kernels,
                         override_options: ['b_lto=false', 'unity=off'])
  archive = static_library('wick-kernels-' + level, kernel_sources, kwargs: kernels,
                           override_options: kernel_options + as_one_file + ['b_lto=false'])
  if level == levels[0]
    static_library('for-editors-kernels', kernel_sources, kwargs: kernels,
                   override_options: 'unity=off', build_by_default: false)
  endif
  if level == '' or not is_linux
    plain_level += [check.extract_all_objects(recursive: false),
                    archive.extract_all_objects(recursive: false)]
    continue
  endif

  linked = custom_target(input: [archive, check], output: symbol + '.linked', command: [
    find_program('ld'), '--relocatable', '--force-group-allocation', '--whole-archive', '@INPUT@',
    '-o', '@OUTPUT@'])
  object = custom_target(input: linked, output: symbol + '.o', command: [
    find_program('objcopy'), '--keep-global-symbol', symbol, '@INPUT@', '@OUTPUT@'])
  isa_objects += object

  if local_level == {} and levels.length() > 1 and not meson.is_cross_build()
    trial = cpp.run(fs.read('kernels/processor.cpp') +
                    'int main() { return wick::cpu::missing_extension() != nullptr; }',
                    args: '-march=' + level, name: 'a check for ' + level)
    if trial.compiled() and trial.returncode() == 0
      local_level = {'sources': object, 'cpp_args': '-DWICK_ISA_TARGETS=' + row}
    endif
  endif
endforeach

# The library has every ISA target. `./run EXAMPLE` links only the one that this machine will use.
every_isa_target = static_library('wick-levels', 'isa_target.cpp', isa_objects, objects: plain_level,
  cpp_args: '-DWICK_ISA_TARGETS=' + level_rows, dependencies: cpu_dep, override_options: 'unity=off')
one_isa_target = every_isa_target
if local_level != {}
  one_isa_target = static_library('wick-local-level', 'isa_target.cpp', kwargs: local_level,
    dependencies: cpu_dep, override_options: 'unity=off', build_by_default: false)
endif

parts += {'cpu': {'dependencies': cpu_dep, 'sources': files(
  'backend.cpp', 'context.cpp', 'kernel_list.cpp', 'memory.cpp', 'parallel.cpp', 'passes.cpp',
  'thread_count.cpp'),
  'cpp_args': meson.is_subproject() ? ['-O3'] : []}}
