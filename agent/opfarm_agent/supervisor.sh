# The supervisor: all that opfarm does on a device, apart from running the model.
#
#   sh supervisor.sh WORK_DIR SCOPE TOKEN ATTEMPT OPERATION [ARGUMENT...]
#
# POSIX sh for mksh with toybox, BusyBox, dash and macOS. It needs no flock, setsid or /proc, reads no wall
# clock, and leaves sizes to the host, since mksh's integers have 32 bits. docs/agent.md has the folder layout.

PROTOCOL=1
SUPERSEDED=90
ABANDONED_AFTER_S=86400
INLINE_BYTES=65536

self=$0 work=$1 scope=$2 token=$3 attempt=$4 operation=$5
shift 5
mine=$work/attempts/$attempt
boot=unknown uptime_s=0
{
    read -r boot </proc/sys/kernel/random/boot_id || boot=$(PATH=$PATH:/usr/sbin sysctl -n kern.bootsessionuuid)
    IFS=. read -r uptime_s _ </proc/uptime
} 2>/dev/null
boot=${boot:-unknown}

has() { command -v "$1" >/dev/null 2>&1; }

fail() {
    printf '%s\n' "$*" >&2
    exit 1
}

# Without truncating, which makes ext4 write the file out. Readers take only its first line.
overwrite() { echo "$2" 1<>"$1"; } # FILE LINE

# They lie beside this script, and their names end as its name does.
. "${self%/*}/conditions${self##*/supervisor}"
. "${self%/*}/clocks${self##*/supervisor}"
. "${self%/*}/turns${self##*/supervisor}"

# --- Processes. One is known by "pid:start:boot", since pids are used again.

inspect() { # PID: sets $parent and $stamp, or fails if it has ended
    parent='' stamp=$1:0:$boot
    [ -d /proc/self ] || { inspect_with_ps "$1"; return; }
    { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 1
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

# From a subshell, because qemu-user makes up the /proc entry of the process that asks.
own_stamp() { (inspect $$ && echo "$stamp"); }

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

kill_tree() { # PID
    doomed=" $1 " grown=yes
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

stop_attempt() { # ATTEMPT_FOLDER
    for control in "$1"/control/*; do
        tries=0
        while round_lives "$control" && [ $tries -lt 100 ]; do
            end_runner "$control" stopped
            sleep 0.05
            tries=$((tries + 1))
        done
        [ ! -e "$control/ended" ] || continue # Its supervisor has waited for them.
        for companion in watchdog sampler; do
            if noted_lives "$control/$companion"; then kill_tree "${noted%%:*}"; fi
        done
    done
}

discard_attempt() { # ATTEMPT_FOLDER. One whose runner cannot be killed stays, so the device stays busy.
    stop_attempt "$1"
    for control in "$1"/control/*; do
        round_lives "$control" && return 1
    done
    rm -rf "$1"
}

# --- The mutex orders short changes of state. The device lock, below, lasts a whole round.

enter() {
    if has flock; then
        exec 8>>"$work/mutex"
        flock -x 8 8>&8 || fail "Cannot lock $work/mutex."
        return
    fi
    me=$(own_stamp) tries=0
    until why=$(ln -s "$me" "$work/mutex.owner" 2>&1); do
        tries=$((tries + 1))
        [ $tries -lt 400 ] || fail "$why"
        holder=$(readlink "$work/mutex.owner")
        # The folder lets only one waiter clear up after a holder that died.
        if [ -n "$holder" ] && ! lives "$holder" && mkdir "$work/mutex.$holder" 2>/dev/null; then
            [ "$(readlink "$work/mutex.owner")" != "$holder" ] || rm -f "$work/mutex.owner"
        else
            sleep 0.05
        fi
    done
    trap leave EXIT
}

leave() {
    trap - EXIT
    if has flock; then exec 8>&-; else rm -f "$work/mutex.owner"; fi
}

is_newest() {
    newest=0
    { read -r newest <"$work/fences/$scope"; } 2>/dev/null
    [ "$token" -ge "${newest:-0}" ]
}

fence() { is_newest || exit $SUPERSEDED; }

# Inside the mutex. A round that lives restores the clocks itself.
restore_after_crash() {
    if [ -e "$undo" ] && device_is_idle; then restore_clocks; fi
}

# --- Operations

op_open() { # Prints the boot, by which the host tells whether what it knows of the device still holds
    enter
    fence
    for other in "$work"/attempts/*; do
        [ -d "$other" ] && [ "$other" != "$mine" ] || continue
        its_scope=$scope its_boot='' its_uptime_s=0
        { read -r its_scope its_boot its_uptime_s <"$other/owner"; } 2>/dev/null
        if [ "$its_scope" = "$scope" ] || [ "$its_boot" != "$boot" ] ||
            [ $((uptime_s - its_uptime_s)) -gt $ABANDONED_AFTER_S ]; then
            discard_attempt "$other"
        fi
    done
    restore_after_crash
    mkdir -p "$work/fences" "$work/cache" "$mine/control" "$mine/rounds" "$mine/pins" || exit 1
    echo "$scope $boot $uptime_s" >"$mine/owner" || exit 1
    overwrite "$work/fences/$scope" "$token" || exit 1
    echo "$boot"
}

op_close() {
    enter
    fence
    discard_attempt "$mine" || fail "A runner could not be killed."
    restore_after_crash
}

op_stop() {
    enter
    fence
    stop_attempt "$mine"
    restore_after_crash
}

is_whole() { # TREE
    [ -s "$work/cache/$1/.sums" ] || return 1
    while IFS= read -r line; do
        [ -f "$work/cache/$1/${line#*  }" ] || return 1
    done <"$work/cache/$1/.sums"
}

is_pinned() { # TREE
    set -- "$work"/attempts/*/pins/"$1"
    [ -e "$1" ]
}

print_free() {
    df -Pk "$work" 2>/dev/null | { read -r _ && read -r line && printf 'df %s\n' "$line"; }
    return 0
}

op_pin() { # USE_NUMBER TREE...: holds the trees, and prints those that are cached
    enter
    fence
    used=$1
    shift
    for tree in "$@"; do
        true >"$mine/pins/$tree" || exit 1
        if is_whole "$tree"; then
            overwrite "$work/cache/$tree/.used" "$used" 2>/dev/null
            echo "$tree"
        elif [ -e "$work/cache/$tree" ]; then
            rm -rf "$work/cache/$tree"
        fi
    done
}

op_inventory() { # What the host needs to make room
    enter
    fence
    rm -rf "$mine/incoming"
    for tree in "$work"/cache/*; do
        [ -d "$tree" ] || continue
        size=0 used=0 state=idle
        { read -r size <"$tree/.size"; read -r used <"$tree/.used"; } 2>/dev/null
        is_pinned "${tree##*/}" && state=pinned
        echo "tree ${tree##*/} ${size:-0} ${used:-0} $state"
    done
    print_free
}

op_evict() { # TREE...
    enter
    fence
    for tree in "$@"; do
        is_pinned "$tree" || { rm -f "$work/cache/$tree/.sums" && rm -rf "$work/cache/$tree"; }
    done
}

op_commit() { # TREE USE_NUMBER SIZE SUMS: checks what was pushed to incoming/, and only then caches it
    cd "$mine/incoming" && printf '%s\n' "$4" >.sums && printf '%s\n' "$3" >.size || exit 1
    printf '%s\n' "$2" >.used || exit 1
    hasher=sha256sum
    has sha256sum || hasher='shasum -a 256'
    while IFS= read -r line; do
        sum=$($hasher <"./${line#*  }") || exit 1
        [ "${sum%% *}" = "${line%% *}" ] || fail "${line#*  } was damaged on its way to the device."
    done <.sums
    if [ -d bin ]; then chmod -R u+x bin || exit 1; fi
    cd "$work" || exit 1
    enter
    fence
    if is_whole "$1"; then rm -rf "$mine/incoming"; else
        rm -rf "$work/cache/$1" && mv "$mine/incoming" "$work/cache/$1"
    fi
}

again() { # OPERATION [ARGUMENT...]: becomes this script, in a session of its own if $detach is set
    exec $detach sh "$self" "$work" "$scope" "$token" "$attempt" "$@"
}

# Prints "launched" or "busy". Launching a round twice runs it once.
op_launch() { # ROUND TIMEOUT_S SCRIPT [SOURCES [hold]]
    trap '' HUP PIPE
    detach=''
    has setsid && detach=setsid
    # The supervisor closes its output once it has decided, which ends this wait.
    verdict=$(again supervise "$@" </dev/null 2>&1 &)
    case $verdict in
    launched | busy) echo "$verdict" ;;
    superseded) exit $SUPERSEDED ;;
    *) fail "$verdict" ;;
    esac
}

take_device() {
    device_is_idle || return 1
    has flock || return 0
    exec 9>>"$work/lock"
    flock -xn 9 9>&9
}

record() { # SEQ FIELDS
    printf '{"source":"supervisor","seq":%s,%s}\n' "$1" "$2" >>"$round/records.jsonl"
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

op_supervise() { # ROUND TIMEOUT_S SCRIPT [SOURCES [hold]]
    control=$mine/control/$1 round=$mine/rounds/$1 detach=''
    enter
    is_newest || { echo superseded && exit; }
    [ -d "$mine" ] || fail "The folder $mine is gone."
    [ ! -s "$control/supervisor" ] || { echo launched && exit; }
    take_device || { echo busy && exit; }
    [ ! -e "$round" ] || rm -rf "$round"
    mkdir -p "$control" "$round" && printf '%s\n' "$3" >"$control/script" || exit 1
    record_hello || exit 1
    exec 7>>"$control/running"
    if has flock; then flock -x 7 7>&7; fi
    own_stamp >"$control/supervisor" || exit 1
    leave
    echo launched
    exec >/dev/null 2>&1

    (again watch "$1" "$2") 7>&- 9>&- &
    companions=$!
    restore_clocks
    if [ -n "$4$5" ]; then
        (again observe "$1" "$4") 7>&- 9>&- &
        companions="$companions $!"
        { [ -z "$5" ] || hold_clocks; sample "$4" cheap; } >>"$round/conditions"
    fi
    mark_load
    first_mark=$mark
    # mksh closes descriptors on exec unless they are named. The runner keeps the lock if we are killed.
    if has flock; then
        sh "$self" "$work" "$scope" "$token" "$attempt" become "$1" 7>&- 9>&9
    else
        sh "$self" "$work" "$scope" "$token" "$attempt" become "$1" 7>&-
    fi
    code=$?
    end_sides "$control"
    mark_load
    overwrite "$work/last-round" "$first_mark, $mark"
    [ -z "$4" ] || sample "$4" >>"$round/conditions"
    restore_clocks
    echo >"$control/exited"
    kill $companions
    wait
    record_exit "$control" $code
    if has flock; then flock -u 9 9>&9; fi
    printf '' >"$control/ended"
    # Whatever the runner left behind is in our process group, if we lead one.
    kill -KILL -$$
}

# For a round's script: pins a program that may not pin itself. The exit record tells of a failure.
pin_with_taskset() { # MASK
    why=absent spinner='' tries=0
    while has taskset; do
        said=$(LC_ALL=C taskset -p "$1" $$ 2>&1 >/dev/null) && why='' && break
        case $said in *"Invalid argument"*) why=unavailable ;; *) why=failed && echo "$said" && break ;; esac
        tries=$((tries + 1))
        [ $tries -le 40 ] || break
        # Qualcomm's core_ctl pauses an idle core, and brings it back for a thread that fills a slower one.
        if [ -z "$spinner" ]; then
            while kill -0 $$; do :; done 2>/dev/null &
            spinner=$!
        fi
        sleep 0.05
    done
    [ -z "$spinner" ] || { kill -KILL $spinner && wait $spinner; } 2>/dev/null
    [ -z "$why" ] || { echo "$why" >"$control/unpinned" && return 1; }
}

op_become() { # ROUND
    control=$mine/control/$1
    own_stamp >"$control/runner" && noted_lives "$control/supervisor" || exit 1
    cd "$mine/rounds/$1" && exec >log.txt 2>&1 || exit 1
    ulimit -c 0
    . "$control/script"
}

# A process of its own, so the deadline holds even if the supervisor is killed.
op_watch() { # ROUND TIMEOUT_S
    trap 'kill -KILL $!; wait; exit' TERM
    own_stamp >"$mine/control/$1/watchdog"
    sleep "$2" &
    wait $! || exit
    end_runner "$mine/control/$1" timeout
    op_observe "$1" ''
}

# Samples once a second while the round lives. If the supervisor is killed, it restores the clocks instead.
op_observe() { # ROUND SOURCES
    trap 'kill -KILL $!; wait; exit' TERM
    control=$mine/control/$1 taken=0
    [ "$operation" = watch ] || own_stamp >"$control/sampler"
    while [ ! -e "$control/exited" ] && round_lives "$control"; do
        sleep 1 &
        wait $!
        taken=$((taken + 1)) cheap=cheap
        [ $((taken % SAMPLES_PER_DUMPSYS)) -ne 0 ] || cheap=''
        [ -z "$2" ] || sample "$2" $cheap >>"$mine/rounds/$1/conditions"
    done
    [ -e "$undo" ] || return 0
    enter
    restore_after_crash
}

op_follow() { # ROUND LINES: prints the spool after its first LINES, and at its end the aftermath on stderr
    print_spool "$@" && print_aftermath "$1" >&2
}

print_spool() { # ROUND LINES
    control=$mine/control/$1 skipped=0
    [ -f "$mine/rounds/$1/records.jsonl" ] || return 0
    exec 3<"$mine/rounds/$1/records.jsonl"
    while [ $skipped -lt "$2" ] && read -r _ <&3; do skipped=$((skipped + 1)); done
    nap_s=0.2 woken=''
    if has flock && [ -e "$control/running" ]; then
        nap_s=0.5 me=$(own_stamp)
        trap 'woken=yes' USR1
        (flock -s 7 7<&7 && lives "$me" && kill -USR1 $$) 7<"$control/running" </dev/null >/dev/null 2>&1 &
    fi
    while round_lives "$control"; do
        cat <&3 || exit 1
        echo >&2 || exit 1 # Shows the host that the link is alive, and us that the host is.
        sleep $nap_s </dev/null >/dev/null 2>&1 &
        [ -n "$woken" ] || wait $!
        [ -z "$woken" ] || { kill -KILL $! && wait $!; } 2>/dev/null
        woken=''
    done
    trap '' USR1
    cat <&3
}

# The free space, the runner's pid, the round's boot and this one, its files, and the start of its conditions.
print_aftermath() { # ROUND
    echo "boot $boot"
    print_free
    if { read -r noted <"$mine/control/$1/supervisor"; } 2>/dev/null; then echo "began ${noted##*:}"; fi
    if { read -r noted <"$mine/control/$1/runner"; } 2>/dev/null; then echo "pid ${noted%%:*}"; fi
    if cd "$mine/rounds/$1" 2>/dev/null; then
        [ -s log.txt ] || echo "empty log.txt"
        find . -type f || return 0
    fi
    echo "--- listed"
    if [ -f "$mine/rounds/$1/conditions" ] && head -c $INLINE_BYTES conditions; then echo "--- shown"; fi
}

"op_$operation" "$@"
