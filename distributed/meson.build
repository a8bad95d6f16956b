distributed_public = include_directories('include')
public_headers += distributed_public

# MPI's C interface is all that is used. Meson would want a C compiler before it looked for that
# as `mpi`, and the C++ one brings in a second library, so pkg-config is asked first.
mpi = dependency('', required: false)
foreach name : get_option('distributed').disabled() ? [] : ['ompi-c', 'mpich']
  if not mpi.found()
    mpi = dependency(name, required: false, include_type: 'system')
  endif
endforeach
if not mpi.found()
  mpi = dependency('mpi', language: 'cpp', required: get_option('distributed'),
                   include_type: 'system')
endif
links += mpi

distributed_sources = ['collectives.cpp', 'data_parallel.cpp', 'group.cpp', 'job.cpp',
                       mpi.found() ? 'mpi.cpp' : 'mpi_absent.cpp']
distributed_headers = public_headers + include_directories('../data', '../optim')

# NCCL is opened at run time, so building needs only its header.
has_nccl = false
if mpi.found() and has_cuda
  cuda_headers = include_directories(cuda_folder / 'include', is_system: true)
  has_nccl = cpp.has_header('nccl.h', include_directories: cuda_headers)
  distributed_headers += [cuda_headers, include_directories('../cuda')]
endif
distributed_sources += has_nccl ? 'nccl.cpp' : 'nccl_absent.cpp'
transports = has_nccl ? 'MPI and NCCL' : 'MPI'
summary('Distributed', mpi.found() ? transports : 'no, so a program runs as one rank')

parts += static_library('wick-distributed', distributed_sources,
  cpp_args: ['-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX'],
  include_directories: distributed_headers, dependencies: [ops_dep, mpi])
