# Starts a round, detached, and sees it to its end.

PROTOCOL=1

# Sets $verdict to "launched", "busy" or "unready". Launching a round twice runs it once.
launch() { # ROUND TIMEOUT_S SCRIPT [SOURCES [hold [CHECK [SERIES]]]]
    # The supervisor closes its output once it has decided, which ends this wait. mksh also leaves it a hidden
    # copy of ours, which would keep the link open.
    { verdict=$(start_supervisor "$@"); } >/dev/null
    case $verdict in
    launched | busy | unready) ;;
    superseded) exit $SUPERSEDED ;;
    *) fail "$verdict" ;;
    esac
}

# In a process group of its own. mksh can make one for a fork, which spares a phone two programs and a reading
# of this script. dash and BusyBox would need a terminal for that.
start_supervisor() { # as launch
    trap '' HUP PIPE
    exec </dev/null 2>&1
    if [ -n "${KSH_VERSION-}" ]; then
        set -m
        { find_own_pid && op_supervise "$@"; } &
    else
        detach=''
        has setsid && detach=setsid
        exec $detach sh "$self" "$work" "$scope" "$token" "$attempt" supervise "$@" &
    fi
}

op_launch() { launch "$@" && echo "$verdict"; }

take_device() {
    device_is_idle || return 1
    has flock || return 0
    exec 9>>"$work/lock"
    flock -xn 9 9>&9
}

make_folders() { # ROUND...: one mkdir serves a whole series
    for name in "$@"; do
        shift
        set -- "$@" "$mine/control/$name" "$mine/rounds/$name"
    done
    mkdir -p "$@"
}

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

# The round's other processes are subshells, since starting this script anew is slow and would run beside the runner.
op_supervise() { # as launch
    control=$mine/control/$1 round=$mine/rounds/$1 companions=''
    enter
    is_newest || { echo superseded && exit; }
    [ -d "$mine" ] || fail "The folder $mine is gone."
    [ ! -s "$control/supervisor" ] || { echo launched && exit; }
    take_device || { echo busy && exit; }
    [ ! -e "$round/records.jsonl" ] || rm -rf "$round"
    [ -d "$round" ] || make_folders "$1" $7 || exit 1
    say "$3" >"$control/script" || exit 1
    [ -z "$6" ] || check_readiness "$control/survey" $6 || { echo unready && exit; }
    record_hello || exit 1
    own_stamp >"$control/supervisor" || exit 1
    leave
    echo launched
    exec >/dev/null 2>&1

    [ -z "$4$5" ] || start_companion sampler "$4"
    start_companion watchdog "$2"
    restore_clocks
    [ -z "$4$5" ] || { [ -z "$5" ] || hold_clocks; sample "$4" cheap; } >>"$round/conditions"
    count_ticks
    (become_runner "$1")
    code=$?
    end_sides "$control"
    note_load beside-round $SHORTEST_ROUND_CS
    [ -z "$4" ] || sample "$4" >>"$round/conditions"
    restore_clocks
    echo $code >"$control/exited"
    kill $companions
    if has flock; then flock -u 9 9>&9; fi
    wait
    record_exit "$control" $code
    true >"$control/ended"
    if noted_lives "$control/follower"; then kill -USR1 "${noted%%:*}"; fi
    # Whatever the runner left behind is in our process group, if we lead one.
    kill -KILL -$own_pid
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

# In a subshell. The runner keeps the device lock if the supervisor is killed.
become_runner() { # ROUND
    control=$mine/control/$1
    find_own_pid
    own_stamp >"$control/runner" && noted_lives "$control/supervisor" || exit 1
    cd "$mine/rounds/$1" && exec >log.txt 2>&1 || exit 1
    ulimit -c 0
    . "$control/script"
}

start_companion() { # sampler|watchdog ARGUMENT
    (
        exec 9>&-
        trap 'kill -KILL $!; wait; exit' TERM
        find_own_pid
        "be_$1" "$2"
    ) &
    companions="$companions $!"
    inspect $! && echo "$stamp" >"$control/$1"
}

# A process of its own, so the deadline holds even if the supervisor is killed.
be_watchdog() { # TIMEOUT_S
    sleep "$1" &
    wait $! || exit
    end_runner "$control" timeout
    be_sampler ''
}

# Samples once a second while the round lives. If the supervisor is killed, it restores the clocks instead.
be_sampler() { # SOURCES
    taken=0
    while [ ! -e "$control/exited" ] && round_lives "$control"; do
        sleep 1 &
        wait $!
        taken=$((taken + 1)) cheap=cheap
        [ $((taken % SAMPLES_PER_DUMPSYS)) -ne 0 ] || cheap=''
        [ -z "$1" ] || sample "$1" $cheap >>"$round/conditions"
    done
    [ -e "$undo" ] || return 0
    enter
    restore_after_crash
}
