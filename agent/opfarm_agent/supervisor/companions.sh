# The two processes that accompany a round. The supervisor starts the sampler, and the sampler starts the watchdog.

# Sets $companion. SIGTERM ends it, with its nap and its own companion.
start_companion() { # sampler|watchdog ARGUMENT...
    (
        exec 9>&-
        companion='' inherited=$!
        trap 'case $! in "$companion" | "$inherited") ;; *) kill -KILL $! ;; esac; kill $companion; wait; exit' TERM
        find_own_pid
        round_goes_on && "be_$@"
        if [ -e "$undo" ]; then enter && restore_after_crash; fi # For a supervisor that was killed.
    ) &
    companion=$!
    inspect $! && echo "$stamp" >"$control/$1"
}

round_goes_on() { [ ! -e "$control/exited" ] && round_lives "$control"; }

# Wakes the follower twice a second, and samples once. A round of less than a second needs no watchdog.
be_sampler() { # SOURCES TIMEOUT_S
    halves=0
    while nap 0.5; round_goes_on; do
        wake_follower
        halves=$((halves + 1)) cheap=cheap
        [ $halves -ne 2 ] || start_companion watchdog $(($2 - 1))
        [ $((halves % (2 * SAMPLES_PER_DUMPSYS))) -ne 0 ] || cheap=''
        [ $((halves % 2)) -ne 0 ] || [ -z "$1" ] || sample "$1" $cheap >>"$round/conditions"
    done
    kill $companion
}

# A process of its own, so the deadline holds even if the supervisor is killed or a sensor hangs.
be_watchdog() { # SECONDS
    nap "$1" || exit
    end_runner "$control" timeout
    while round_goes_on; do nap 0.5; done
}

wake_follower() { if noted_lives "$control/follower"; then kill -USR1 "${noted%%:*}"; fi; }
