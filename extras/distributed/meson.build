distributed_public = include_directories('include')
public_headers += distributed_public

# Wick uses only MPI's C interface. Meson's `mpi` dependency needs a C compiler to find that, and
# its C++ form links a second library, so pkg-config is tried first.
mpi = dependency('', required: false)
foreach name : wants_distributed.disabled() ? [] : ['ompi-c', 'mpich']
  if not mpi.found()
    mpi = dependency(name, required: false, include_type: 'system')
  endif
endforeach
if not mpi.found()
  mpi = dependency('mpi', language: 'cpp', required: wants_distributed,
                   include_type: 'system')
endif
links += mpi
if not mpi.found()
  left_out += {'distributed': 'the option distributed, and MPI'}
endif

# NCCL is opened at run time, so building needs only its header.
has_nccl = mpi.found() and has_cuda and (
  fs.exists(cuda_folder / 'include/nccl.h') or fs.exists('/usr/include/nccl.h'))
if mpi.found() and has_cuda and not has_nccl
  left_out += {'NCCL': 'nccl.h'}
endif
if mpi.found()
  summary('Distributed', has_nccl ? 'MPI and NCCL' : 'MPI')
endif

parts += {'distributed': {
  'dependencies': [nn_dep, optim_dep, data_dep, mpi, has_nccl ? cuda_dep : []],
  'include_directories': distributed_public,
  'cpp_args': at_most_o2 + ['-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX'],
  'sources': files('collectives.cpp', 'data_parallel.cpp', 'group.cpp', 'mpi_job.cpp',
                   mpi.found() ? 'mpi.cpp' : 'mpi_absent.cpp',
                   has_nccl ? 'nccl.cpp' : 'nccl_absent.cpp')}}
