# Builds the runner against a static ExecuTorch install, which is the only kind that Android has.
# The install prefix is then a folder for `opfarm bundle add`. See docs/executorch.md.
cmake_minimum_required(VERSION 3.24)
project(opfarm_executorch_runner C CXX)

set(EXECUTORCH_SOURCE "" CACHE PATH "The checkout, in a folder named executorch: an install lacks ETDump's headers")
find_package(executorch CONFIG REQUIRED CMAKE_FIND_ROOT_PATH_BOTH)

set(runner opfarm-executorch-runner)
file(GLOB sources ../records.c ../runner*.c *.cpp)
add_executable(${runner} ${sources})
set_target_properties(${runner} PROPERTIES C_STANDARD 11 CXX_STANDARD 17 ENABLE_EXPORTS ON)
target_compile_definitions(${runner} PRIVATE C10_USING_CUSTOM_GENERATED_MACROS)
target_link_libraries(${runner} PRIVATE executorch extension_module_static ${CMAKE_DL_LIBS})

# Two libraries that register the same kernel abort at start.
if(TARGET optimized_native_cpu_ops_lib)
  target_link_libraries(${runner} PRIVATE optimized_native_cpu_ops_lib)
else()
  target_link_libraries(${runner} PRIVATE portable_ops_lib)
endif()
foreach(part extension_threadpool quantized_ops_lib xnnpack_backend vulkan_backend qnn_executorch_backend)
  if(TARGET ${part})
    target_link_libraries(${runner} PRIVATE ${part})
  endif()
endforeach()
if(TARGET etdump)
  target_compile_definitions(${runner} PRIVATE OPFARM_ETDUMP)
  target_include_directories(${runner} PRIVATE ${EXECUTORCH_SOURCE}/..)
  target_link_libraries(${runner} PRIVATE etdump flatccrt)
endif()

install(TARGETS ${runner} DESTINATION bin)
if(TARGET qnn_executorch_backend)
  install(IMPORTED_RUNTIME_ARTIFACTS qnn_executorch_backend LIBRARY DESTINATION lib)
endif()
