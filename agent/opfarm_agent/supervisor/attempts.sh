# Opens, fences and ends attempts.

SUPERSEDED=90
ASSUMED_WRONGLY=92
ABANDONED_AFTER_S=86400
entered='' remover=''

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

end_attempt() { # ATTEMPT_FOLDER. It fails if a runner cannot be killed, whose folder must keep the device busy.
    stop_attempt "$1"
    for control in "$1"/control/*; do
        round_lives "$control" && return 1
    done
    return 0
}

# The mutex orders short changes of state. The device lock lasts a whole round.
enter() {
    [ -z "$entered" ] || return 0
    entered=yes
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
    [ -n "$entered" ] || return 0
    entered=''
    trap - EXIT
    if has flock; then exec 8>&-; else rm -f "$work/mutex.owner"; fi
}

fence() {
    newest=0
    { read -r newest <"$work/fences/$scope"; } 2>/dev/null
    [ "$token" -ge "${newest:-0}" ] || exit $SUPERSEDED
}

# Inside the mutex. A round that lives restores the clocks itself.
restore_after_crash() {
    if [ -e "$undo" ] && device_is_idle; then restore_clocks; fi
}

# Sets $answer to the boot, by which the host tells whether what it knows of the device still holds.
do_open() { # [ROUND]: the likely first one, whose folders then need no mkdir of their own
    enter
    fence
    first=$1
    set --
    for other in "$work"/attempts/*; do
        [ -d "$other" ] && [ "$other" != "$mine" ] || continue
        its_scope=$scope its_boot='' its_uptime_s=0
        { read -r its_scope its_boot its_uptime_s <"$other/owner"; } 2>/dev/null
        if [ "$its_scope" = "$scope" ] || [ "$its_boot" != "$boot" ] ||
            [ $((uptime_s - its_uptime_s)) -gt $ABANDONED_AFTER_S ]; then
            end_attempt "$other" && set -- "$@" "$other"
        fi
    done
    if [ $# -gt 0 ]; then
        rm -rf "$@" >/dev/null 2>&1 5>&- 8>&- &
        remover=$!
        # After a job that ended well there is room, so the launch can be prepared meanwhile.
        [ "$operation" = assuming ] || await_removal
    fi
    restore_after_crash
    mkdir -p "$work/fences" "$work/cache" "$work/readings" "$mine/pins" \
        "$mine/control/$first" "$mine/rounds/$first" || exit 1
    echo "$scope $boot $uptime_s" >"$mine/owner" || exit 1
    overwrite "$work/fences/$scope" "$token" || exit 1
    answer=$boot
}

op_open() { do_open && echo "$answer"; }

await_removal() {
    [ -z "$remover" ] || wait $remover
    remover=''
}

# Saves the host a call: it goes on to the operation only if an earlier one answers as the host expects.
op_assuming() { # ANSWER 'open|pin ARGUMENT...' OPERATION [ARGUMENT...]
    do_$2 && [ "$answer" = "$1" ] || { await_removal && exit $ASSUMED_WRONGLY; }
    operation=$3
    shift 3
    case $operation in assuming | play) ;; *) await_removal && leave ;; esac
    "op_$operation" "$@"
}

op_close() {
    enter
    fence
    end_attempt "$mine" && rm -rf "$mine" || fail "A runner could not be killed."
    restore_after_crash
}

op_stop() {
    enter
    fence
    stop_attempt "$mine"
    restore_after_crash
}
