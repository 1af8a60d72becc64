# It times single inferences only in the ETDump, so it must be built with the event tracer.
runtime: executorch
command:
  - executor_runner
  - --model_path={model}
  - --num_executions={runs}
  - --etdump_path=model.etdump
  - ["--inputs={inputs:,}"]
  - ["--cpu_threads={threads}"]
outputs: {model.etdump: etdump}
