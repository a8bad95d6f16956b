# Test code runs once, so it is built for a quick compile rather than for speed.
quick_build = ['optimization=0']

executable('wick-conformance',
  'conformance/case.cpp', 'conformance/main.cpp', 'conformance/nn_table.cpp',
  'conformance/ops_table.cpp', 'conformance/optim_table.cpp',
  dependencies: [wick_dep, json, fmt], override_options: quick_build)

executable('wick-interop', 'interop_check.cpp', dependencies: wick_dep,
  override_options: quick_build)

executable('wick-resnet18', 'pretrained/resnet18.cpp', dependencies: wick_dep,
  override_options: quick_build)

# tests/fuzz/run builds these with Clang. Naming them here lets clang-tidy and editors see them.
static_library('wick-fuzz-sources',
  'fuzz/csv.cpp', 'fuzz/idx.cpp', 'fuzz/npy.cpp', 'fuzz/safetensors.cpp', 'fuzz/seeds.cpp',
  dependencies: [wick_dep, zlib], build_by_default: false)

catch2 = dependency('catch2', required: get_option('tests'), include_type: 'system')
if not catch2.found()
  subdir_done()
endif

# Each name is a file NAME_test.cpp. These run once for each device.
device_suites = [
  'autograd',
  'checkpoint',
  'compile',
  'dataset',
  'derivatives',
  'files',
  'layers',
  'nn',
  'numbers',
  'optim',
  'progress',
  'property',
  'ranked',
  'table',
  'tensor',
  'trace',
  'views',
]
# These need no device, or choose their own.
host_suites = [
  'core',
]

if has_cuda
  host_suites += ['cuda', 'cuda_kernels']
endif

test_sources = files('main.cpp', 'testing.cpp', 'gpu_test.cpp')
foreach suite : device_suites + host_suites
  test_sources += files(suite + '_test.cpp')
endforeach
wick_tests = executable('wick-tests', test_sources,
  dependencies: [wick_dep, tensor_dep, cuda_dep, catch2, eigen, json, threads, zlib],
  override_options: quick_build)

foreach suite : device_suites + host_suites
  foreach device : suite in device_suites ? ['cpu', 'cuda'] : ['cpu']
    test(suite, wick_tests, args: ['--filenames-as-tags', '[#' + suite + '_test]~[gpu]'],
         env: {'WICK_TEST_DEVICE': device}, suite: device, timeout: 600, is_parallel: false)
  endforeach
endforeach

# This suite runs the built examples, so it is told where they are.
if cli11.found()
  test('examples', executable('wick-example-tests', 'examples_test.cpp',
                              objects: wick_tests.extract_objects('main.cpp', 'testing.cpp'),
                              dependencies: [wick_dep, catch2], override_options: quick_build),
       env: {'WICK_EXAMPLES': meson.project_build_root() / 'examples',
             'WICK_SAMPLE_DATA': meson.project_source_root() / 'examples/data'},
       depends: [examples['csv_mlp'], examples['fashion_mnist']],
       suite: 'cpu', timeout: 600, is_parallel: false)
endif

# Cases tagged [ranks] run in every process of a job. Those tagged [jobs] start jobs of their own.
distributed_tests = executable('wick-distributed-tests',
  'distributed_test.cpp', 'distributed_jobs_test.cpp',
  objects: wick_tests.extract_objects('main.cpp', 'testing.cpp'),
  dependencies: [wick_dep, catch2], override_options: quick_build)
test('no mpirun', distributed_tests, args: '[ranks]', suite: 'cpu')

mpirun = find_program('mpirun', required: false)
if mpi.found() and mpirun.found()
  # Open MPI may run as root, as in a container, and with more ranks than cores. It keeps to
  # shared memory and loopback.
  mpi_env = {'OMPI_ALLOW_RUN_AS_ROOT': '1', 'OMPI_ALLOW_RUN_AS_ROOT_CONFIRM': '1',
             'OMPI_MCA_rmaps_base_oversubscribe': '1', 'OMPI_MCA_mpi_yield_when_idle': '1',
             'PRTE_MCA_rmaps_default_mapping_policy': ':oversubscribe',
             'OMPI_MCA_pml': 'ob1', 'OMPI_MCA_btl': 'self,vader',
             'OMPI_MCA_oob_tcp_if_include': 'lo'}
  foreach ranks : ['1', '2', '4']
    foreach device : ['cpu', 'cuda']
      test('mpirun -n ' + ranks, mpirun, args: ['-n', ranks, distributed_tests, '[ranks]'],
           env: mpi_env + {'WICK_TEST_DEVICE': device, 'WICK_TEST_RANKS': ranks},
           suite: [device, 'mpi'], timeout: 600, is_parallel: false)
    endforeach
  endforeach
  if cli11.found()
    test('jobs', distributed_tests, args: '[jobs]', depends: examples['data_parallel'],
         env: mpi_env + {'WICK_EXAMPLES': meson.project_build_root() / 'examples'},
         suite: ['cpu', 'mpi'], timeout: 600, is_parallel: false)
  endif
endif

# These examples check their own result, or at least must run to their end.
if cli11.found()
  foreach name : ['custom_op', 'forward_pass', 'trace_tour', 'xor']
    test(name, examples[name], suite: 'cpu')
  endforeach
  test('physics', examples['physics'], args: ['--device', 'cpu'], suite: 'cpu', is_parallel: false)
  test('gpt', examples['gpt'], suite: 'cpu', is_parallel: false,
       args: ['--device', 'cpu', '--count', '5', 'train', '--steps', '3', files('../LICENSE')])
endif

# The device suites once more, each through a server on loopback; then the server's own suites.
if has_remote
  # These count the plans of one compiled function, but a server keeps them by connection.
  not_here = '~[gpu]'
  foreach opening : ['Adam\'s step count', 'inputs may alias', 'a fused layer keeps', 'bias',
                     'peak memory is no more']
    not_here += '~"@0@*"'.format(opening)
  endforeach
  foreach suite : device_suites
    filter = '[#' + suite + '_test]' + (suite == 'compile' ? not_here : '~[gpu]')
    test(suite, find_program('with_server'),
         args: [wick_server, wick_tests, '--filenames-as-tags', filter],
         suite: 'remote', timeout: 600, is_parallel: false)
  endforeach
  remote_tests = executable('wick-remote-tests', 'protocol_test.cpp', 'remote_test.cpp',
    objects: wick_tests.extract_objects('main.cpp', 'testing.cpp'),
    dependencies: [wick_dep, remote_dep, catch2], override_options: quick_build)
  server_env = {'WICK_SERVER': wick_server.full_path()}
  test('server', remote_tests, env: server_env, depends: wick_server,
       suite: 'remote', timeout: 600, is_parallel: false)
  if cli11.found()
    test('example', remote_tests, args: '[example]',
         env: server_env + {'WICK_FASHION_MNIST': examples['fashion_mnist'].full_path()},
         depends: [wick_server, examples['fashion_mnist']],
         suite: 'remote', timeout: 600, is_parallel: false)
  endif
endif

# Cases tagged [.gpu] need one, and are hidden from a run that does not ask for them.
test('gpu', wick_tests, args: '[gpu]', env: {'WICK_TEST_DEVICE': 'cuda'}, suite: 'cuda',
     timeout: 600, is_parallel: false)

subdir('docs')
