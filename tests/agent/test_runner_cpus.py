"""Every runner pins itself, leads a process group, and tells where it ran."""

import os

import pytest

from opfarm_protocol.records import Pinned, Samples
from tests.agent.runner_support import shared_library

CPU = max(os.sched_getaffinity(0))
PAUSED_CORE = """
#define _GNU_SOURCE
#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Refuses until the caller has kept a CPU busy for 30 ms, as Qualcomm's core_ctl does. */
int sched_setaffinity(int pid, size_t size, const void *mask) {
    static clock_t first;
    if (!first) first = clock();
    if (clock() - first > CLOCKS_PER_SEC * 3 / 100) return syscall(SYS_sched_setaffinity, pid, size, mask);
    errno = EINVAL;
    return -1;
}
"""
TELLS_ITS_GROUP = """
#include <stdio.h>
#include <unistd.h>

__attribute__((constructor)) static void tell(void) {
    fprintf(stderr, "leads: %d\\n", getpgrp() == getpid());
}
"""


def test_a_runner_wakes_a_paused_core_with_load_and_runs_there(runner, network, tmp_path):
    environment = {
        "OPFARM_CPUS": str(CPU),
        "LD_PRELOAD": str(shared_library(tmp_path, "paused.so", PAUSED_CORE)),
        "ASAN_OPTIONS": "verify_asan_link_order=0",
    }

    outcome = runner(*network, "--warmup", 2, "--iterations", 50, environment=environment)

    assert outcome.records[1] == outcome.one(Pinned)
    assert {tuple(samples.cpus) for samples in outcome.all(Samples)} == {(CPU,)}


@pytest.mark.parametrize("runner_command", ["python", "native"], indirect=True)
def test_a_runner_leads_a_process_group_before_it_opens_a_library(runner, network, tmp_path):
    library = shared_library(tmp_path, "tells.so", TELLS_ITS_GROUP)

    assert "leads: 1" in runner.start("--library", library, *network).log


@pytest.mark.parametrize("runner_command", ["python", "native"], indirect=True)
def test_a_runner_gives_up_on_a_cpu_that_never_comes(runner, network):
    assert runner.fails("cpus", *network, environment={"OPFARM_CPUS": "1023"}) == "Invalid argument"


def test_a_list_that_names_no_cpus_is_refused(runner, network):
    assert "from 0 to 1023, not '1024'" in runner.fails(
        "usage", *network, environment={"OPFARM_CPUS": "0,1024"}
    )
