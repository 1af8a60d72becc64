# Starts a round, detached, and sees it to its end.

PROTOCOL=1
child='' series='' setsid=''
[ -n "${KSH_VERSION-}" ] || setsid=$(command -v setsid)

# Sets $verdict to "launched", "busy" or "unready", and $child to a new supervisor. A round launched twice runs once.
launch() { # ROUND TIMEOUT_S SCRIPT [SOURCES [hold [CHECK]]]
    control=$mine/control/$1 round=$mine/rounds/$1 verdict=launched
    enter
    fence
    [ -d "$mine" ] || fail "The folder $mine is gone."
    if [ ! -s "$control/supervisor" ]; then
        if ! take_device; then
            verdict=busy
        elif ! prepare_round "$1" "$3" "$6"; then
            verdict=unready
        else
            start_supervisor "$1" "$2" "$4" "$5"
        fi
        exec 9>&-
    fi
    leave
}

op_launch() { launch "$@" && echo "$verdict"; }

take_device() {
    device_is_idle || return 1
    has flock || return 0
    exec 9>>"$work/lock"
    flock -xn 9 9>&9
}

prepare_round() { # ROUND SCRIPT CHECK: fails if the device is not ready
    [ ! -e "$round/records.jsonl" ] || rm -rf "$round"
    [ -d "$round" ] || make_folders "$1" $series || exit 1
    say "$2" >"$control/script" || exit 1
    await_removal
    [ -z "$3" ] || check_readiness "$control/survey" $3 || return 1
    record_hello || exit 1
}

make_folders() { # ROUND...: one mkdir serves a whole series
    for each in "$@"; do
        shift
        set -- "$@" "$mine/control/$each" "$mine/rounds/$each"
    done
    mkdir -p "$@"
}

# A fork, which inherits the device lock. mksh lets it lead a process group. dash and BusyBox would need a terminal
# for that, so there a runner makes a group for itself, and any other program gets one from $setsid.
start_supervisor() { # as supervise
    trap '' HUP PIPE
    [ -z "${KSH_VERSION-}" ] || set -m
    { let_go && find_own_pid && supervise "$@"; } &
    set +m
    # It notes itself too, but whoever takes the mutex next must find it.
    note_supervisor $! || [ -s "$control/supervisor" ] || fail "The round's supervisor did not start."
    child=$stamp
    trap - HUP PIPE
}

let_go() { exec </dev/null >/dev/null 2>&1 5>&- 8>&- && entered=''; } # Of the link and the mutex

note_supervisor() { inspect "$1" && overwrite "$control/supervisor" "$stamp"; } # PID

record() { # SEQ FIELDS
    say "{\"source\":\"supervisor\",\"seq\":$1,$2}" >>"$round/records.jsonl"
}

record_hello() { record 0 "\"kind\":\"hello\",\"protocol\":$PROTOCOL,\"program\":\"supervisor\""; }

record_exit() { # CONTROL_FOLDER CODE
    reason='' unpinned=''
    [ "$2" -eq 0 ] || read -r reason <"$control/reason"
    # A runner that died in mid-line must not take this record with it.
    [ "$2" -eq 0 ] || echo >>"$round/records.jsonl"
    if read -r why <"$1/unpinned"; then unpinned=",\"unpinned\":\"$why\""; fi
    record 1 "\"kind\":\"exit\",\"code\":$2,\"reason\":\"${reason:-exited}\"$unpinned"
} 2>/dev/null

supervise() { # ROUND TIMEOUT_S SOURCES [hold]
    note_supervisor $own_pid || exit 1
    start_companion sampler "$3" "$2"
    restore_clocks
    [ -z "$3$4" ] || { [ -z "$4" ] || hold_clocks; sample "$3" cheap; } >>"$round/conditions"
    count_ticks
    run_runner "$1"
    end_sides "$control"
    note_load beside-round $SHORTEST_ROUND_CS
    [ -z "$3" ] || sample "$3" >>"$round/conditions"
    restore_clocks
    echo $code >"$control/exited"
    kill $companion
    wait
    record_exit "$control" $code
    true >"$control/ended"
    wake_follower
    if has flock; then flock -u 9 9>&9; fi # A daemon that the runner started would keep it.
    kill_group $own_pid
}

# For a round's script: pins a program that may not pin itself. The exit record tells of a failure.
pin_with_taskset() { # MASK
    why=absent spinner='' tries=0
    while has taskset; do
        said=$(LC_ALL=C taskset -p "$1" $own_pid 2>&1 >/dev/null) && why='' && break
        case $said in *"Invalid argument"*) why=unavailable ;; *) why=failed && echo "$said" && break ;; esac
        tries=$((tries + 1))
        [ $tries -le 40 ] || break
        # Qualcomm's core_ctl pauses an idle core, and brings it back for a thread that fills a slower one.
        if [ -z "$spinner" ]; then
            while kill -0 $own_pid; do :; done 2>/dev/null &
            spinner=$!
        fi
        sleep 0.05
    done
    [ -z "$spinner" ] || { kill -KILL $spinner && wait $spinner; } 2>/dev/null
    [ -z "$why" ] || { echo "$why" >"$control/unpinned" && return 1; }
}

run_runner() { # ROUND: sets $code, and ends what the runner left behind in a group of its own
    (become_runner "$1")
    code=$?
    if { read -r noted <"$mine/control/$1/runner"; } 2>/dev/null; then kill_group "${noted%%:*}"; fi
}

# In a subshell. The runner keeps the device lock if the supervisor is killed.
become_runner() { # ROUND
    control=$mine/control/$1
    find_own_pid
    own_stamp >"$control/runner" && noted_lives "$control/supervisor" || exit 1
    cd "$mine/rounds/$1" && exec >log.txt 2>&1 || exit 1
    ulimit -c 0
    . "$control/script"
}

turn_into() { # PROGRAM ARGUMENT...: the last line of a round's script
    has flock && exec "$@" 9>&9 # Naming descriptor 9 makes mksh pass the device lock on.
    exec "$@"
}
