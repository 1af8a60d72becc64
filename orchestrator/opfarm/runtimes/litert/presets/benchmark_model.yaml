runtime: litert
command:
  - benchmark_model
  - --graph={model}
  - --warmup_runs={untimed}
  - --warmup_min_secs=0
  - --num_runs={iterations}
  - --min_secs=0
  - --max_secs=86400  # It would stop after 150 s. The job's timeout decides instead.
  - ["--num_threads={threads}"]
outputs: {log.txt: benchmark-model-log}
profile:
  arguments: [--enable_op_profiling=true]
  outputs: {log.txt: benchmark-model-log}
backends:
  cpu:
  xnnpack: {arguments: [--use_xnnpack=true]}
  gpu: {arguments: [--use_gpu=true]}
