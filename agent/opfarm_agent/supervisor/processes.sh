# Finds and ends processes. One is known by "pid:start:boot", since pids are used again.

inspect() { # PID: sets $parent and $stamp, or fails if it has ended
    parent='' stamp=$1:0:$boot
    [ -d /proc/self ] || { inspect_with_ps "$1"; return; }
    # Its first thread's entry, because qemu-user makes up the other for the process that asks.
    { read -r stat <"/proc/$1/task/$1/stat"; } 2>/dev/null || return 1
    set -- "$1" ${stat##*) }
    parent=$3 stamp=$1:${21}:$boot
    [ "$2" != Z ]
}

# macOS has no /proc. The start is a date, which must read the same in every locale and time zone.
inspect_with_ps() { # PID
    set -- "$1" $(LC_ALL=C TZ=UTC0 ps -o ppid= -o stat= -o lstart= -p "$1" 2>/dev/null)
    [ $# -ge 8 ] || { kill -0 "$1" 2>/dev/null; return; }
    parent=$2 stamp=$1:$8$5$6-$7:$boot
    [ "${3#Z}" = "$3" ]
}

list_processes() { # Prints "PID PARENT" for each
    [ -d /proc/self ] || { ps -A -o pid= -o ppid= 2>/dev/null; return; }
    for entry in /proc/[0-9]*; do
        if inspect "${entry#/proc/}"; then echo "${entry#/proc/} $parent"; fi
    done
}

own_stamp() { inspect $own_pid && echo "$stamp"; }

# For a subshell, whose $$ is its parent's.
find_own_pid() { { read -r own_pid _ </proc/self/stat; } 2>/dev/null || own_pid=$(exec sh -c 'echo $PPID'); }

lives() { inspect "${1%%:*}" && [ "$stamp" = "$1" ]; }

noted_lives() { # FILE: sets $noted
    { read -r noted <"$1"; } 2>/dev/null && lives "$noted"
}

# In this order: a runner notes itself, then leaves if its supervisor is gone. So none is missed.
round_lives() { [ ! -e "$1/ended" ] && { noted_lives "$1/supervisor" || noted_lives "$1/runner"; }; }

device_is_idle() {
    for running in "$work"/attempts/*/control/*; do
        ! round_lives "$running" || return 1
    done
}

kill_group() { kill -KILL "-$1" 2>/dev/null; } # PID, which may lead none

kill_tree() { # PID
    root=$1 doomed=" $1 " grown=yes
    kill -STOP "$1" 2>/dev/null
    while [ -n "$grown" ]; do
        grown=''
        set -- $(list_processes)
        while [ $# -ge 2 ]; do
            pid=$1 parent=$2
            shift 2
            case $doomed in *" $pid "*) continue ;; esac
            case $doomed in *" $parent "*)
                kill -STOP "$pid" 2>/dev/null
                doomed="$doomed$pid " grown=yes
                ;;
            esac
        done
    done
    kill_group "$root"
    kill -KILL $doomed 2>/dev/null
}

end_sides() { # CONTROL_FOLDER: those of a shared round, which may be stopped and have lost their parent
    for its_runner in "$1"+*/runner; do
        if noted_lives "$its_runner"; then kill_tree "${noted%%:*}"; fi
    done
}

end_runner() { # CONTROL_FOLDER REASON
    { echo "$2" >"$1/reason"; } 2>/dev/null
    end_sides "$1"
    if noted_lives "$1/runner"; then kill_tree "${noted%%:*}"; fi
}
