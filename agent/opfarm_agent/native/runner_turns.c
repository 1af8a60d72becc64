/* Taking turns with the other sides of a comparison. turns.sh gives the turns. */
#include "runner_core.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SUPERVISOR_PIPE 6

static int turns = -1;

/* The supervisor stops this process as soon as it has read the line, so the polling lasts only a moment. */
int runner_await_turn(const char *state) {
    char line[64];
    int length =
        snprintf(line, sizeof line, "%.9s %s %d %d\n", getenv("OPFARM_SIDE"), state, (int)getpid(), runner_cpu());
    bool heard = runner_write_all(SUPERVISOR_PIPE, line, (size_t)length);
    while (heard) {
        memset(line, 0, sizeof line);
        if (read(turns, line, sizeof line - 1) > 0) return (int)strtol(line, NULL, 10);
        struct pollfd supervisor = {SUPERVISOR_PIPE, 0, 0};
        heard = poll(&supervisor, 1, 1) <= 0;
    }
    runner_fail("turns", "the supervisor no longer gives turns");
}

/* Variables and not flags, because a runner that was built before them would refuse a flag. */
void runner_join_turns(void) {
    const char *path = getenv("OPFARM_TURNS");
    if (!path || !getenv("OPFARM_SIDE")) return;
    turns = open(path, O_RDONLY | O_CLOEXEC);
    if (turns < 0) runner_fail("turns", "cannot read %s: %s", path, strerror(errno));
    runner_await_turn("waiting");
}

bool runner_takes_turns(void) { return turns >= 0; }
