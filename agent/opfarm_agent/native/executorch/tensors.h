// Tensors between opfarm's files, which are in C order, and ExecuTorch's memory.
#ifndef OPFARM_EXECUTORCH_TENSORS_H
#define OPFARM_EXECUTORCH_TENSORS_H

#include <executorch/runtime/executor/method.h>

#include <vector>

#include "../runner.h"

// Never returns null, and its memory is never freed.
using Allocate = void *(*)(size_t size_bytes);

// A value for each of the method's inputs. `given` holds its tensors; other inputs keep their traced values.
std::vector<executorch::runtime::EValue> bind_inputs(executorch::runtime::Method &method,
                                                     const runner_arguments &given, Allocate allocate);

// Gives memory to the outputs for which the program planned none.
void bind_outputs(executorch::runtime::Method &method, Allocate allocate);

void write_outputs(executorch::runtime::Method &method);

#endif
