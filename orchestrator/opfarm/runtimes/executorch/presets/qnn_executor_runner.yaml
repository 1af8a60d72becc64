runtime: executorch
command:
  - qnn_executor_runner
  - --model_path={model}
  - --input_list_path={input_list}
  - --output_folder_path=.
  - --warm_up={untimed}
  - --iteration={iterations}
  - --etdump_path=model.etdump
outputs: {model.etdump: etdump}
