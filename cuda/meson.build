# Building needs only the toolkit's headers: kernels are compiled at run time, and the libraries
# are opened then too. nvcc is looked for because it shows where the toolkit is.
fs = import('fs')

cuda_roots = ['/usr/local/cuda']
nvcc = find_program('nvcc', required: false)
if nvcc.found()
  cuda_roots = [fs.parent(fs.parent(nvcc.full_path()))] + cuda_roots
endif

has_cuda = false
why_no_cuda = 'no CUDA Toolkit, with cuBLAS and NVRTC, is on the PATH or in /usr/local/cuda'
foreach root : get_option('cuda').disabled() ? [] : cuda_roots
  foreach folder : [root, root / 'targets' / host_machine.cpu_family() + '-linux']
    include = folder / 'include'
    if not has_cuda and fs.exists(include / 'nvrtc.h') and fs.exists(include / 'cublasLt.h')
      version = cpp.get_define('CUDA_VERSION', prefix: '#include "@0@/cuda.h"'.format(include))
      has_cuda = version.to_int() >= 12000
      why_no_cuda = 'the CUDA Toolkit in @0@ is older than version 12'.format(root)
      cuda_folder = folder
    endif
  endforeach
endforeach
get_option('cuda').require(has_cuda, error_message: why_no_cuda)
if get_option('cuda').disabled()
  why_no_cuda = 'the option cuda is disabled'
endif
summary('CUDA', has_cuda ? cuda_folder : 'no, so this build is CPU-only: ' + why_no_cuda)

if not has_cuda
  parts += static_library('wick-cuda', 'absent.cpp', dependencies: core_dep)
  cuda_dep = declare_dependency()
  subdir_done()
endif

# NVRTC is handed these as text. `fs.read` makes Meson run again when one of them changes.
names = []
texts = []
foreach header : ['../core/scalar_math.hpp', '../core/philox.hpp', 'kernels/shared.hpp',
                  'kernels/bands.cuh', 'kernels/check.cuh', 'kernels/common.cuh',
                  'kernels/elementwise.cuh', 'kernels/fill.cuh', 'kernels/map_reduce.cuh',
                  'kernels/product.cuh', 'kernels/reduce.cuh', 'kernels/rows.cuh',
                  'kernels/softmax.cuh', 'kernels/teams.cuh', 'kernels/transpose.cuh',
                  'kernels/windows.cuh']
  names += '"' + fs.name(header) + '"'
  texts += 'R"wick(' + fs.read(header) + ')wick"'
endforeach
configure_file(input: 'kernel_text.hpp.in', output: 'kernel_text.hpp',
               configuration: {'NAMES': ', '.join(names), 'TEXTS': ',\n'.join(texts)})

links += dependency('dl')
cuda_libraries = cuda_folder / (fs.is_dir(cuda_folder / 'lib64') ? 'lib64' : 'lib')
parts += static_library(
  'wick-cuda',
  'backend.cpp', 'blas.cpp', 'dependencies.cpp', 'faults.cpp', 'gemm.cpp', 'geometry.cpp',
  'gpu.cpp', 'graph.cpp', 'jit.cpp', 'launch.cpp', 'libraries.cpp', 'lower.cpp', 'lower_attention.cpp',
  'lower_blas.cpp', 'lower_map_reduce.cpp', 'lower_matmul.cpp', 'lower_norms.cpp', 'lower_reduce.cpp',
  'lower_rows.cpp', 'lower_run.cpp', 'lower_windows.cpp', 'staging.cpp', 'unit.cpp',
  cpp_args: '-DWICK_CUDA_LIBRARIES="@0@"'.format(cuda_libraries),
  include_directories: include_directories(cuda_folder / 'include', is_system: true),
  dependencies: core_dep)

# For the tests, which compile every kind of kernel for each of these architectures.
architectures = get_option('gpu_architectures')
cuda_dep = declare_dependency(
  include_directories: '.',
  compile_args: '-DWICK_CUDA_ARCHITECTURES=' + (architectures == [] ? '90' : ','.join(architectures)))
