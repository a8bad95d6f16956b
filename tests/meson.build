# Test code runs once, so it is built for a quick compile rather than for speed.
quick_build = ['optimization=0']

counting = declare_dependency(
  sources: files('counting.cpp'), include_directories: '.', dependencies: dependency('dl'),
  compile_args: get_option('b_sanitize') == 'none' ? '-DWICK_COUNTS_CALLS' : [])

executable('wick-conformance',
  'conformance/case.cpp', 'conformance/main.cpp', 'conformance/nn_table.cpp',
  'conformance/ops_table.cpp', 'conformance/optim_table.cpp', 'conformance/table.cpp',
  dependencies: [wick_dep, counting, json, fmt], override_options: quick_build)

executable('wick-interop', 'interop_check.cpp', dependencies: wick_dep,
  override_options: quick_build)

executable('wick-resnet18', 'pretrained/resnet18.cpp', dependencies: wick_dep,
  override_options: quick_build)

# tests/fuzz/run builds these with Clang. Naming them here lets clang-tidy and editors see them.
static_library('wick-fuzz-sources',
  'fuzz/csv.cpp', 'fuzz/idx.cpp', 'fuzz/image.cpp', 'fuzz/npy.cpp', 'fuzz/npz.cpp',
  'fuzz/safetensors.cpp', 'fuzz/shards.cpp', has_images ? 'fuzz/seeds.cpp' : [],
  dependencies: [wick_dep, zlib, codecs], build_by_default: false)

if cli11.found() and pcre2.found()
  static_library('wick-fuzz-bpe', 'fuzz/bpe.cpp', include_directories: '../examples',
    dependencies: [wick_dep, json, tokenizer], build_by_default: false)
endif

# Under a sanitizer the emulator would be too slow to be of use.
emulator = []
if has_cuda and get_option('b_sanitize') == 'none'
  subdir('emulator')
endif

catch2 = dependency('catch2', required: get_option('tests'), include_type: 'system')
if not catch2.found()
  subdir_done()
endif

# How to run a test on each device: through which program, in which suites, and without which cases.
# CUDA is the machine's GPU if it has one, and otherwise the emulator.
nvidia_smi = find_program('nvidia-smi', required: false)
has_gpu = nvidia_smi.found() and run_command(nvidia_smi, '-L', check: false).returncode() == 0
is_emulated = emulator.length() > 0 and not has_gpu
directly = find_program('env')
with_emulator = find_program('with_emulator')
emulator_env = {'WICK_EMULATOR_DIR': meson.current_build_dir() / 'emulator'}
launcher = {'cpu': directly, 'cuda': is_emulated ? with_emulator : directly}
suites_of = {'cpu': ['cpu'], 'cuda': is_emulated ? ['cuda', 'emulated'] : ['cuda']}
left_out = {'cpu': '', 'cuda': is_emulated ? '~[huge]' : ''}
env_of = {'cpu': {'WICK_TEST_DEVICE': 'cpu'}, 'cuda': emulator_env + {'WICK_TEST_DEVICE': 'cuda'}}
not_emulated = is_emulated ? ['huge tensors (too slow to emulate)'] : []
if has_cuda
  summary('CUDA tests', is_emulated ? 'on the emulator' : 'on a GPU, if there is one')
endif

# Each name is a file NAME_test.cpp. These run once for each device.
device_suites = [
  'autograd',
  'bands',
  'checkpoint',
  'compile',
  'dataset',
  'derivatives',
  'encoder',
  'everyday_models',
  'everyday_ops',
  'failure',
  'files',
  'fused',
  'gpt',
  'layer_kernels',
  'layers',
  'nn',
  'numbers',
  'optim',
  'pieces',
  'progress',
  'property',
  'ranked',
  'table',
  'tensor',
  'trace',
  'views',
  'windows',
]
if has_images
  device_suites += 'image'
endif
if libzip.found()
  device_suites += 'npz'
endif
# These need no device, or choose their own.
host_suites = [
  'core',
  'kernels',
]

if has_cuda
  host_suites += ['cuda', 'cuda_kernels']
endif

# What every program of Catch2 tests links.
test_main = static_library('wick-test-main', 'main.cpp', 'testing.cpp',
  dependencies: [wick_dep, ops_dep, catch2], override_options: quick_build
).extract_all_objects(recursive: false)

test_sources = files('gpu_fusion_test.cpp', 'gpu_test.cpp')
foreach suite : device_suites + host_suites
  test_sources += files(suite + '_test.cpp')
endforeach
# Reading Catch2's and Wick's headers would be most of each file's time, so those are precompiled.
wick_tests = executable('wick-tests', test_sources, objects: test_main,
  include_directories: '../examples', cpp_pch: 'pch/common.hpp',
  dependencies: [wick_dep, ops_dep, cuda_dep, catch2, eigen, json, threads, zlib, codecs],
  override_options: quick_build)

# The CPU backend uses every core, so its suites take turns. The emulator uses one.
foreach device : ['cpu', 'cuda']
  foreach suite : device_suites + (device == 'cpu' ? host_suites : [])
    filter = '[#' + suite + '_test]~[gpu]' + left_out[device]
    test(suite, launcher[device], args: [wick_tests, '--filenames-as-tags', filter],
         env: env_of[device], depends: emulator, suite: suites_of[device], timeout: 600,
         is_parallel: is_emulated and device == 'cuda', priority: device == 'cuda' ? 1 : 0)
  endforeach
endforeach

# Only a whole program can show what is printed when it ends.
prints = find_program('prints')
unread_error = ['never saw this error: cross_entropy: label 3',
                executable('wick-unread-error', 'unread_error.cpp', dependencies: wick_dep,
                           override_options: quick_build)]
foreach device : ['cpu', 'cuda']
  test('unread error', launcher[device], args: [prints.full_path(), unread_error],
       env: env_of[device], depends: emulator, suite: suites_of[device])
endforeach

if level_objects.length() > 0 and get_option('b_sanitize') == 'none'
  test('levels are kept apart', find_program('levels_apart'), args: level_objects, suite: 'cpu')
endif

# The suites above ran the best kernels that this processor can. These run the plainest.
foreach suite : levels.length() > 1 ? ['kernels', 'layer_kernels', 'numbers', 'property', 'windows'] : []
  test(suite + ' for any x86-64', wick_tests, args: ['--filenames-as-tags', '[#' + suite + '_test]'],
       env: env_of['cpu'] + {'WICK_CPU_LEVEL': 'x86-64'}, suite: 'cpu', timeout: 600,
       is_parallel: false)
endforeach

# This one is apart because it wraps the C library's allocator.
test('real time', executable('wick-real-time-tests', 'real_time_test.cpp',
                             objects: test_main,
                             dependencies: [wick_dep, counting, catch2, threads],
                             override_options: quick_build),
     env: env_of['cpu'], suite: 'cpu', timeout: 600, is_parallel: false)

# The tests of threads are a program apart, so that .ci/race need not build the others.
thread_tests = executable('wick-thread-tests', 'threads_test.cpp',
  objects: test_main,
  dependencies: [wick_dep, ops_dep, cpu_dep, catch2, threads], override_options: quick_build)
test('threads', thread_tests, env: env_of['cpu'], suite: 'cpu', timeout: 600, is_parallel: false)

# This suite runs the built examples, so it is told where they are.
if cli11.found()
  test('examples', executable('wick-example-tests', 'examples_test.cpp',
                              objects: test_main,
                              include_directories: '../examples',
                              dependencies: [wick_dep, catch2, json, tokenizer],
                              override_options: quick_build),
       args: has_images ? [] : '~[images]',
       env: {'WICK_EXAMPLES': meson.project_build_root() / 'examples',
             'WICK_SAMPLE_DATA': meson.project_source_root() / 'examples/data'},
       depends: [examples['csv_mlp'], examples['fashion_mnist'], examples['gpt'],
                 examples.get('vae', [])],
       suite: 'cpu', timeout: 600, is_parallel: false)
endif

# Cases tagged [ranks] run in every process of a job. Those tagged [jobs] start jobs of their own.
distributed_tests = executable('wick-distributed-tests',
  'distributed_test.cpp', 'distributed_jobs_test.cpp',
  objects: test_main,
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
endif

# These examples check their own result, or at least must run to their end.
if cli11.found()
  foreach name : ['custom_op', 'forward_pass', 'trace_tour', 'xor']
    test(name, examples[name], suite: 'cpu')
  endforeach
  test('every op has a benchmark', find_program('sh'), suite: 'cpu',
       args: ['-c', 'python3 "$0" | "$1" --check', files('../bench/op_cases.py'), wick_every_op])
  test('physics', examples['physics'], args: ['--device', 'cpu'], suite: 'cpu', is_parallel: false)
  test('ppo', examples['ppo'], suite: 'cpu', timeout: 120, is_parallel: false)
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
  foreach suite : has_gpu or is_emulated ? ['failure', 'optim', 'tensor'] : []
    test(suite + ' through a server', launcher['cuda'],
         args: [files('with_server'), wick_server, wick_tests, '--filenames-as-tags',
                '[#' + suite + '_test]~[gpu]'],
         env: env_of['cuda'] + {'WICK_SERVER_DEVICE': 'cuda'}, depends: emulator,
         suite: suites_of['cuda'], timeout: 600, is_parallel: is_emulated)
  endforeach
  test('unread error', find_program('with_server'),
       args: [wick_server, prints.full_path(), unread_error], suite: 'remote')
  test('threads', find_program('with_server'), args: [wick_server, thread_tests, '[remote]'],
       suite: 'remote', timeout: 600, is_parallel: false)
  remote_tests = executable('wick-remote-tests', 'protocol_test.cpp', 'remote_test.cpp',
    objects: test_main,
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
test('gpu', launcher['cuda'], args: [wick_tests, '[gpu]' + left_out['cuda']], env: env_of['cuda'],
     depends: emulator, suite: suites_of['cuda'], timeout: 600, is_parallel: is_emulated,
     priority: 2)  # the long ones start first, and together, so that no core waits

# What the emulator cannot run is listed as skipped, with the reason for its name.
foreach reason : not_emulated
  test(reason, find_program('sh'), args: ['-c', 'exit 77'], suite: suites_of['cuda'])
endforeach

# The emulator's own tests, which run on it even where there is a GPU.
if emulator.length() > 0
  emulator_tests = executable('wick-emulator-tests',
    'emulator/counts_test.cpp', 'emulator/cublaslt_test.cpp', 'emulator/faults_test.cpp',
    'emulator/instructions_test.cpp',
    objects: test_main,
    include_directories: toolkit_headers, dependencies: [wick_dep, ops_dep, cuda_dep, catch2],
    override_options: quick_build)
  test('emulator', with_emulator, args: emulator_tests, env: env_of['cuda'], depends: emulator,
       suite: 'emulated', timeout: 600)

  if cli11.found()
    test('graph nodes', find_program('python3'), depends: [emulator, wick_nodes], suite: 'emulated',
         args: [files('../bench/nodes.py'), meson.project_build_root(), '--check'], timeout: 600)
  endif

  # A real cuBLAS does these only in some versions and on some GPUs. Wick must get by regardless.
  foreach misbehaviour : ['no_algorithm', 'refuse_first', 'refuse_all', 'bad_split']
    test('gpu with cuBLAS ' + misbehaviour, with_emulator,
         args: [wick_tests, '[gpu]~[huge]~[large]~"a batch may be longer*"'],  # slow without cuBLAS
         env: env_of['cuda'] + {'WICK_EMULATOR_BLAS': misbehaviour}, depends: emulator,
         suite: 'emulated', timeout: 600)
  endforeach

  # And with an NCCL whose network fails.
  if has_nccl and mpirun.found()
    unreliable_nccl = shared_library('nccl', 'unreliable_nccl.cpp', soversion: 2,
                                     include_directories: toolkit_headers)
    nccl_tests = executable('wick-nccl-tests', 'nccl_test.cpp',
      objects: test_main,
      dependencies: [wick_dep, catch2], override_options: quick_build)
    test('nccl', with_emulator, args: nccl_tests, depends: [emulator, unreliable_nccl],
         env: mpi_env + env_of['cuda'] + {'LD_LIBRARY_PATH': meson.current_build_dir()},
         suite: ['emulated', 'mpi'], timeout: 600)
  endif
endif

subdir('docs')
