# Building needs only the toolkit's headers: kernels are compiled at run time, and the libraries
# are opened then too. nvcc is looked for because it shows where the toolkit is.
cuda_roots = ['/usr/local/cuda']
nvcc = find_program('nvcc', required: false)
if nvcc.found()
  cuda_roots = [fs.parent(fs.parent(nvcc.full_path()))] + cuda_roots
endif

has_cuda = false
why_no_cuda = 'no CUDA Toolkit, with cuBLAS and NVRTC, is on the PATH or in /usr/local/cuda'
foreach root : wants_cuda.disabled() ? [] : cuda_roots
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
wants_cuda.require(has_cuda, error_message: why_no_cuda)
if wants_cuda.disabled()
  why_no_cuda = is_linux ? 'the option cuda is disabled' : 'it is only for Linux'
endif
summary('CUDA', has_cuda ? cuda_folder : 'no, so this build is CPU-only: ' + why_no_cuda)

nvidia_smi = find_program('nvidia-smi', required: false)
has_gpu = nvidia_smi.found() and run_command(nvidia_smi, '-L', check: false).returncode() == 0

if not has_cuda
  left_out += {'cuda': 'the option cuda, and the CUDA Toolkit'}
  parts += {'cuda': {'dependencies': core_dep, 'sources': files('absent.cpp')}}
  cuda_dep = declare_dependency()
  subdir_done()
endif

# NVRTC is handed these as text. `fs.read` makes Meson run again when one of them changes.
names = []
texts = []
foreach header : ['../core/scalar_math.hpp', '../core/philox.hpp', 'kernels/shared.hpp',
                  'kernels/attention.cuh', 'kernels/check.cuh', 'kernels/common.cuh',
                  'kernels/depthwise.cuh', 'kernels/elementwise.cuh', 'kernels/fill.cuh',
                  'kernels/fused_mlp.cuh', 'kernels/map_reduce.cuh', 'kernels/matmul.cuh',
                  'kernels/reduce.cuh', 'kernels/rows.cuh', 'kernels/softmax.cuh',
                  'kernels/thread_groups.cuh', 'kernels/transpose.cuh',
                  'kernels/windows.cuh']
  names += '"' + fs.name(header) + '"'
  texts += 'R"wick(' + fs.read(header) + ')wick"'
endforeach
configure_file(input: 'kernel_text.hpp.in', output: 'kernel_text.hpp',
               configuration: {'NAMES': ', '.join(names), 'TEXTS': ',\n'.join(texts)})

dl = dependency('dl')
links += dl
cuda_libraries = cuda_folder / (fs.is_dir(cuda_folder / 'lib64') ? 'lib64' : 'lib')
toolkit_headers = include_directories(cuda_folder / 'include', is_system: true)
cuda_dep = declare_dependency(include_directories: ['.', toolkit_headers], dependencies: core_dep)

cuda_args = at_most_o2 + ['-DWICK_CUDA_LIBRARIES="@0@"'.format(cuda_libraries)]
parts += {'cuda': {'dependencies': [cuda_dep, dl], 'cpp_args': cuda_args, 'sources': files(
  'backend.cpp', 'blas/blas.cpp', 'blas/gemm.cpp', 'graph/dependencies.cpp', 'graph/graph.cpp',
  'graph/unit.cpp', 'lower/attention.cpp', 'lower/blas.cpp', 'lower/fused_mlp.cpp',
  'lower/geometry.cpp', 'lower/launch.cpp', 'lower/lower.cpp', 'lower/map_reduce.cpp',
  'lower/matmul.cpp', 'lower/reduce.cpp', 'lower/rows.cpp', 'lower/windows.cpp',
  'runtime/faults.cpp', 'runtime/gpu.cpp', 'runtime/jit.cpp', 'runtime/libraries.cpp',
  'runtime/staging.cpp')}}
