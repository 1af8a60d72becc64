# The model is an EPContext .onnx that is one QNN node, with its context binary beside it.
runtime: onnxruntime
command:
  [qnn-net-run, --backend, "{qnn_backend}", --retrieve_context, "{model_data}",
   --input_list, "{named_input_list}", --use_native_input_files, --output_dir, output,
   --num_inferences, "{runs}", --keep_num_outputs, "1", --profiling_level, "{level}", "{arguments}"]
convert: [qnn-profile-viewer, --input_log, "{round}/output/qnn-profiling-data_0.log", --output, profile.csv]
outputs: {profile.csv: qnn-csv}
profile:
  outputs: {profile.csv: qnn-csv}
options: {htp_performance_mode: burst}
backends:
  qnn-htp: {arguments: [--perf_profile, "{option:htp_performance_mode}"]}
  qnn-dsp: {arguments: [--perf_profile, "{option:htp_performance_mode}"]}
  qnn-gpu:
