# An extra that is left out must say so.
foreach extra : ['tables', 'images', 'plots', 'archives', 'npz', 'remote', 'distributed', 'export']
  if extra in left_out
    test('without ' + extra, wick_tests, args: '[no_@0@]'.format(extra), suite: 'cpu')
  endif
endforeach

# The device suites once more, each through a server on loopback; then the server's own suites.
if has_remote
  with_server = find_program('../with_server')
  # These count the plans of one compiled function, but a server keeps them by connection.
  not_here = '~[gpu]'
  foreach opening : ['Adam\'s step count', 'inputs may alias', 'a fused layer keeps', 'bias',
                     'peak memory is no more']
    not_here += '~"@0@*"'.format(opening)
  endforeach
  # The sanitizers see each suite's kernels on the CPU. These few show them the protocol.
  sanitized_suites = ['core/failure', 'ops/fused', 'optim/fit', 'tensor/tensor']
  foreach path : is_sanitized ? sanitized_suites : device_suites
    suite = fs.name(path)
    filter = '[#' + suite + '_test]' + (suite == 'compile' ? not_here : '~[gpu]')
    test(suite, with_server,
         args: [wick_server, wick_tests, '--filenames-as-tags', filter],
         suite: 'remote', timeout: 600, is_parallel: false)
  endforeach
  foreach suite : has_gpu or is_emulated ? ['failure', 'optim', 'tensor'] : []
    test(suite + ' through a server', launcher['cuda'],
         args: [with_server.full_path(), wick_server, wick_tests, '--filenames-as-tags',
                '[#' + suite + '_test]~[gpu]'],
         env: env_of['cuda'] + {'WICK_SERVER_DEVICE': 'cuda'}, depends: emulator,
         suite: suites_of['cuda'], timeout: 600, is_parallel: is_emulated)
  endforeach
  test('unread error', with_server,
       args: [wick_server, prints.full_path(), unread_error], suite: 'remote')
  test('threads', with_server, args: [wick_server, program['thread-tests'], '[remote]'],
       suite: 'remote', timeout: 600, is_parallel: false)
  remote_tests = program['remote-tests']
  server_env = {'WICK_SERVER': wick_server.full_path()}
  test('server', remote_tests, env: server_env, depends: wick_server,
       suite: 'remote', timeout: 600, is_parallel: false)
  if cli11.found() and 'plots' not in left_out
    test('example', remote_tests, args: '[example]',
         env: server_env + {'WICK_FASHION_MNIST': examples['fashion_mnist'].full_path()},
         depends: [wick_server, examples['fashion_mnist']],
         suite: 'remote', timeout: 600, is_parallel: false)
  endif
endif

# Cases tagged [ranks] run in every process of a job. Those tagged [jobs] start jobs of their own.
if not is_linux
  subdir_done()
endif
distributed_tests = program['distributed-tests']
test('no mpirun', distributed_tests, args: '[ranks]', suite: 'cpu')

mpirun = find_program('mpirun', required: false)
if mpi.found() and not mpirun.found()
  left_out += {'the tests of several ranks': 'mpirun'}
elif mpi.found()
  # Open MPI may run as root, as in a container, and with more ranks than cores. It keeps to
  # shared memory and loopback.
  mpi_env = {'OMPI_ALLOW_RUN_AS_ROOT': '1', 'OMPI_ALLOW_RUN_AS_ROOT_CONFIRM': '1',
             'OMPI_MCA_rmaps_base_oversubscribe': '1', 'OMPI_MCA_mpi_yield_when_idle': '1',
             'PRTE_MCA_rmaps_default_mapping_policy': ':oversubscribe',
             'OMPI_MCA_pml': 'ob1', 'OMPI_MCA_btl': 'self,vader',
             'OMPI_MCA_oob_tcp_if_include': 'lo'}
  foreach ranks : ['1', '2', '4']
    foreach device : ['cpu', 'cuda']
      # Ranks that share a GPU go through the host. One that has a GPU to itself uses NCCL.
      if is_emulated and device == 'cuda' and ranks == '1' and has_nccl
        not_emulated += 'mpirun -n 1 (NCCL needs a real GPU)'
        continue
      endif
      test('mpirun -n ' + ranks, launcher[device],
           args: [mpirun.full_path(), '-n', ranks, distributed_tests, '[ranks]'],
           env: mpi_env + env_of[device] + {'WICK_TEST_RANKS': ranks}, depends: emulator,
           suite: suites_of[device] + 'mpi', timeout: 600, is_parallel: false)
    endforeach
  endforeach
  if cli11.found()
    test('jobs', distributed_tests, args: '[jobs]', depends: examples['data_parallel'],
         env: mpi_env + {'WICK_EXAMPLES': meson.project_build_root() / 'examples'},
         suite: ['cpu', 'mpi'], timeout: 600, is_parallel: false)
  endif

  # On the emulator, with an NCCL whose network fails.
  if 'nccl-tests' in program
    unreliable_nccl = shared_library('nccl', 'distributed/unreliable_nccl.cpp', soversion: 2,
                                     include_directories: toolkit_headers,
                                     override_options: 'unity=off')
    test('nccl', with_emulator, args: program['nccl-tests'], depends: [emulator, unreliable_nccl],
         env: mpi_env + env_of['cuda'] + {'LD_LIBRARY_PATH': meson.current_build_dir()},
         suite: ['emulated', 'mpi'], timeout: 600)
  endif
endif
