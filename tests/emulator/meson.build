# The emulator's three libraries. They have NVIDIA's names, so nothing links them and they are never
# installed: only tests/with_emulator puts them where a program will find them.
toolkit_version = cpp.get_define('CUDA_VERSION', prefix: '#include <cuda.h>',
                                 include_directories: toolkit_headers).to_int()
toolkit_major = toolkit_version / 1000
toolkit_minor = toolkit_version % 1000 / 10
cublas_major = cpp.get_define('CUBLAS_VER_MAJOR', prefix: '#include <cublasLt.h>',
                              include_directories: toolkit_headers)

# PTX instructions choose their own rounding, and fuse a multiply and an add only where they say so.
emulator_args = ['-ffp-contract=off', '-fopenmp-simd']
emulator_args += cpp.get_supported_arguments('-march=native')  # it runs only where it was built
foreach argument : kernel_args
  if argument != '-DEIGEN_USE_BLAS'
    emulator_args += argument
  endif
endforeach

emulator_args += cpp.get_supported_arguments('-fpeel-loops')  # a loop over lanes has a fixed length

# Under -frounding-math GCC will not vectorize fma. This file can do without the flag: each of its
# functions is a single operation, called through a pointer once the rounding has been set.
floating = static_library('floating', 'floating.cpp', cpp_args: emulator_args,
                          dependencies: fmt, override_options: 'optimization=2')
emulator_args += '-frounding-math'

emulated_driver = shared_library('cuda',
  'access.cpp', 'bits.cpp', 'collective.cpp', 'comparison.cpp', 'conversion.cpp', 'costs.cpp',
  'counts.cpp',
  'decode.cpp', 'driver_device.cpp', 'driver_launch.cpp', 'driver_stream.cpp',
  'footprint.cpp', 'graph.cpp', 'grid.cpp', 'integer.cpp', 'memory.cpp', 'parser.cpp', 'stream.cpp',
  'tokens.cpp', 'warp.cpp',
  soversion: 1, cpp_args: emulator_args, link_with: floating, include_directories: toolkit_headers,
  dependencies: [eigen, fmt, threads], override_options: 'optimization=2')

emulated_cublas = shared_library('cublasLt', 'cublaslt.cpp', 'descriptors.cpp', 'matmul.cpp',
  soversion: cublas_major, cpp_args: emulator_args, include_directories: toolkit_headers,
  link_with: emulated_driver, dependencies: [eigen, fmt], override_options: 'optimization=2')

emulated_nvrtc = shared_library('nvrtc', 'nvrtc.cpp',
  soversion: toolkit_major, include_directories: toolkit_headers,
  cpp_args: ['-DWICK_CUDA_LIBRARIES="@0@"'.format(cuda_libraries),
             '-DWICK_NVRTC="libnvrtc.so.@0@"'.format(toolkit_major),
             '-DWICK_NVRTC_BUILTINS="libnvrtc-builtins.so.@0@.@1@"'.format(toolkit_major,
                                                                          toolkit_minor)],
  dependencies: [dependency('dl'), fmt], override_options: quick_build)

emulator = [emulated_driver, emulated_cublas, emulated_nvrtc]
alias_target('emulator', emulator)
