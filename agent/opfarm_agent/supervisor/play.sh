# Runs rounds and tells the host all of them, in one call. docs/agent.md has the sections that it prints.

INLINE_BYTES=262144
INLINE_FILES=8
SERIES_S=5

# Each round starts once the last has exited with 0 and has been printed, if the series is still young. LINES are
# those of the first one's spool that the host has: it is then only followed, since after a reboot the device may
# have forgotten its launch.
op_play() { # MARK LINES [ROUNDS TIMEOUT_S SCRIPT SOURCES hold CHECK]...
    section=$1 heard=$2
    shift 2
    name_series "$@"
    while [ $# -gt 0 ]; do
        for name in $1; do
            verdict=launched
            if [ "$heard" -gt 0 ]; then leave; else launch "$name" "$2" "$3" "$4" "$5" "$6"; fi
            [ "$verdict" = launched ] || { echo "$section $verdict" && return; }
            more=yes
            [ "$name" != "${1##* }" ] || [ $# -gt 6 ] || more=''
            op_follow "$section" "$name" "$heard" $more && [ -n "$goes_on" ] || return 0
            heard=0
        done
        shift $(($# < 6 ? $# : 6))
    done
}

name_series() { # [ROUNDS TIMEOUT_S SCRIPT SOURCES hold CHECK]...: sets $series
    while [ $# -gt 0 ]; do
        series="$series $1"
        shift $(($# < 6 ? $# : 6))
    done
}

exited_well() { { read -r code <"$control/exited"; } 2>/dev/null && [ "$code" = 0 ]; }

# The host logs and stores a series only at its end. Where there is no uptime, as on macOS, sh counts seconds.
is_young() {
    now_s=${SECONDS:-0}
    { IFS=. read -r now_s _ </proc/uptime; } 2>/dev/null
    [ $((now_s - uptime_s)) -lt $SERIES_S ]
}

op_follow() { # MARK ROUND LINES [MORE_FOLLOW]: sets $goes_on, and fails if the files cannot be listed
    section=$1 control=$mine/control/$2 room='' goes_on=''
    echo "$section round $2"
    spool=$mine/rounds/$2/records.jsonl
    [ -f "$spool" ] || spool=/dev/null
    exec 3<"$spool"
    print_while_it_lives "$3"
    if [ -n "$4" ] && exited_well && is_young; then
        goes_on=yes # If the disk is full, the launch of the next round will show it.
    else
        has_room || read_room
        [ -z "${gathered_fd-}" ] || exec >&"$gathered_fd"
    fi
    say_rest <&3 || exit 1
    exec 3<&-
    print_aftermath "$2" || return 1
    if [ -s "$control/survey" ]; then echo "$section survey" && say_file "$control/survey"; fi
    for side in "$mine/rounds/$2"+*; do
        [ -d "$side" ] || continue
        echo "$section side ${side##*/}"
        cat "$side/records.jsonl" 2>/dev/null
        print_aftermath "${side##*/}" || return 1
    done
    await_supervisor
    echo "$section end"
}

has_room() { # For 8 KiB, which takes no program to find out
    filler=................................
    for _ in 1 2 3 4; do filler=$filler$filler$filler$filler; done
    say "$filler" >"$control/room"
} 2>/dev/null

print_while_it_lives() { # LINES: what follows those lines of the spool, which is open as descriptor 3
    skipped=0
    while [ $skipped -lt "$1" ] && read -r _ <&3; do skipped=$((skipped + 1)); done
    # The round wakes its newest follower twice a second, and at its end. So the one that launched it needs no nap.
    trap : USR1
    { own_stamp >"$control/follower"; } 2>/dev/null
    while round_lives "$control"; do
        if [ "$noted" = "$child" ]; then wait "${child%%:*}" 2>/dev/null; else nap 1; fi
        round_lives "$control" || break
        say_rest <&3 && echo >&2 || exit 1 # Shows the host that the link is alive, and us that the host is.
    done
}

# It gives up the device lock last, and its CPU time must not fall into a reading of the load.
await_supervisor() {
    while noted_lives "$control/supervisor"; do
        if [ "$noted" = "$child" ]; then wait "${child%%:*}" 2>/dev/null; else sleep 0.05; fi
    done
    [ -z "$child" ] || wait "${child%%:*}" 2>/dev/null
    child=''
}

# Any lack of room, the runner's pid, the round's boot and this one, its files, and the start of the first few.
print_aftermath() { # ROUND
    echo "$section listing"
    echo "boot $boot"
    say "$room"
    if { read -r noted <"$mine/control/$1/supervisor"; } 2>/dev/null; then echo "began ${noted##*:}"; fi
    if { read -r noted <"$mine/control/$1/runner"; } 2>/dev/null; then echo "pid ${noted%%:*}"; fi
    cd "$mine/rounds/$1" 2>/dev/null || return 0
    for file in * .[!.]* ..?*; do
        [ ! -L "$file" ] || continue
        if [ -f "$file" ]; then say "./$file"; elif [ -d "$file" ]; then find "./$file" -type f || return 1; fi
    done
    shown=0
    for file in *; do
        case $file in records.jsonl | *[!A-Za-z0-9._-]*) continue ;; esac
        [ -f "$file" ] && [ $shown -lt $INLINE_FILES ] || continue
        echo "$section file $file"
        reader='head -c'
        [ "$file" != conditions ] || reader=say_start
        [ ! -s "$file" ] || $reader $INLINE_BYTES "./$file" || echo "$section unread $file"
        shown=$((shown + 1))
    done
    cd "$work"
}
