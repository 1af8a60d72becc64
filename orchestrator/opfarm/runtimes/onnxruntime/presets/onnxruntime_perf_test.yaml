runtime: onnxruntime
command:
  [onnxruntime_perf_test, -I, -m, times, -r, "{runs}", [-x, "{threads}"], [-f, "{dims}"], "{arguments}",
   "{model}", result.csv]
outputs: {result.csv: perf-test-csv, log.txt: perf-test-log}
profile:
  arguments: [-p, profile]
  outputs: {"profile_*.json": onnxruntime-profile}
options: {htp_performance_mode: burst}
backends:
  cpu: {arguments: [-e, cpu]}
  xnnpack: {arguments: [-e, xnnpack]}
  nnapi: {arguments: [-e, nnapi]}
  # The program keeps only its last -i, so the profile's repeats the options.
  qnn-htp: &hexagon
    arguments: [-e, qnn, -i, "backend_path|{qnn_backend} htp_performance_mode|{option:htp_performance_mode}"]
    profile:
      arguments:
        - -i
        - "backend_path|{qnn_backend} htp_performance_mode|{option:htp_performance_mode}
          profiling_level|{level} profiling_file_path|./qnn.csv"
      outputs: {qnn.csv: qnn-csv}
  qnn-dsp: *hexagon
  qnn-gpu:
    arguments: [-e, qnn, -i, "backend_path|{qnn_backend}"]
    profile:
      arguments: [-i, "backend_path|{qnn_backend} profiling_level|{level} profiling_file_path|./qnn.csv"]
      outputs: {qnn.csv: qnn-csv}
