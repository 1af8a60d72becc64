runtime: armnn
command: [ExecuteNetwork, -m, "{model}", --iterations, "{runs}", -N]
outputs: {log.txt: armnn-log}
profile:
  arguments: [-e, --output-network-details]
  outputs: {log.txt: armnn-profile}
backends:
  cpuref: {arguments: [-c, CpuRef]}
  cpuacc: {arguments: [-c, "CpuAcc,CpuRef", [--number-of-threads, "{threads}"]]}
  gpuacc: {arguments: [-c, "GpuAcc,CpuAcc,CpuRef"]}
