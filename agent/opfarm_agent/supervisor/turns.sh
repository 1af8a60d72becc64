# Runs the sides of a comparison in one round, and lets them take turns. docs/agent.md has the protocol.
#
# Android's shell may not make a FIFO in its work folder. So the sides speak through one inherited pipe, and each
# is answered through a plain file. A turn is handed over with builtins only.

# The script of a shared round. Side N is a round of its own, ROUND+N, that the shared one starts and ends.
take_turns() { # SCRIPT...
    shared=${control##*/} sides='' side=0
    read -r me <"$control/runner"
    for script in "$@"; do
        own=$control+$side
        mkdir -p "$own" "$mine/rounds/$shared+$side" && say "$script" >"$own/script" || exit 1
        echo "$me" >"$own/supervisor" && true >"$own/turns" || exit 1
        sides="$sides $side" side=$((side + 1))
    done
    {
        for side in $sides; do run_side & done
        wait
    } | { (give_turns) || { end_sides "$control" && false; }; } || exit # Nobody else would wake a stopped side.
    # A deadline or a stop ends the sides before this script, which must not then pass for a success.
    [ ! -s "$control/reason" ]
}

run_side() {
    own=$control+$side round=$mine/rounds/$shared+$side
    export OPFARM_SIDE="$side" OPFARM_TURNS="$own/turns"
    record_hello
    run_runner "$shared+$side" 6>&1 # mksh would not pass on a descriptor that `exec` had opened.
    record_exit "$own" $code
    true >"$own/ended"
    echo "$side gone"
}

give_turns() {
    for side in $sides; do eval "state_$side=running"; done
    for side in $sides; do hear_from "$side"; done
    more=yes
    while [ -n "$more" ]; do
        more=''
        for side in $sides; do
            if wake "$side" waiting; then hear_from "$side" && more=yes; fi
        done
    done
    # Only now, so that no side unloads while another is timed.
    for side in $sides; do wake "$side" finished; done
    while read -r _; do :; done
}

# Waits for a side's turn to end. It is then stopped, since a runtime's idle threads may spin.
hear_from() { # SIDE
    while eval "[ \$state_$1 = running ]"; do
        read -r from state pid cpu || exit 1
        eval "state_$from=\$state pid_$from=\$pid"
        [ "$state" = gone ] || kill -STOP "$pid"
    done
    return 0
}

wake() { # SIDE STATE: fails unless it is in that state
    eval "[ \$state_$1 = $2 ] && state_$1=running pid=\$pid_$1" || return 1
    echo "${cpu:--1}" >>"$control+$1/turns" || exit 1
    kill -CONT "$pid"
    return 0
}
