foreach name : ['data_parallel_step', 'wick_models', 'wick_ops', 'wick_step']
  executable(name, name + '.cpp', dependencies: wick_dep)
endforeach
executable('wick_threads', 'wick_threads.cpp', dependencies: [wick_dep, threads])

if has_remote
  executable('wick_remote', 'wick_remote.cpp', dependencies: [wick_dep, remote_dep])
endif
