# Holds the clocks for one round, for the supervisor. Each change is written to the record $undo before it is
# made, so whoever finds that record with no round alive can put the device back.

fixed_performance() { # true|false. It is silent when it works, so any word is taken as a refusal.
    said=$(cmd power set-fixed-performance-mode-enabled "$1" </dev/null 2>&1) && [ -z "$said" ]
}

clock_limits() { show "$policies"/policy*/scaling_min_freq "$policies"/policy*/scaling_max_freq; }

# The power HAL acts in its own time, on one policy after another.
limits_move_from() { # LIMITS
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        now_limits=$(clock_limits)
        sleep 0.05
        [ "$now_limits" = "$1" ] || return 0
    done
    return 1
}

# A power HAL can agree and do nothing, so only limits that move are believed. One that did nothing is
# not asked again in this attempt.
hold_fixed_performance() {
    usual_limits=$(clock_limits)
    has cmd && [ -n "$usual_limits" ] && [ ! -e "$mine/mode-does-nothing" ] || return 1
    echo "$boot fixed-performance" >"$undo" || return 1
    fixed_performance true || { rm -f "$undo" && return 1; }
    limits_move_from "$usual_limits" && return
    echo >"$mine/mode-does-nothing"
    fixed_performance false && rm -f "$undo"
    return 1
}

# It waits, or the next round would take the held limits for the usual ones.
release_fixed_performance() {
    held_limits=$(clock_limits)
    fixed_performance false || return 1
    limits_move_from "$held_limits" || true
}

hold_governors() {
    for governor in "$policies"/policy*/scaling_governor; do
        [ -w "$governor" ] && read -r usual <"$governor" || return 1
        echo "$boot governor $usual ${governor#"$policies"/}" >>"$undo" || return 1
        echo performance >"$governor" && read -r current <"$governor" && [ "$current" = performance ] || return 1
    done
}

hold_clocks() { # Prints how they are held, if they are.
    [ ! -e "$undo" ] || return 0 # What could not be undone must not be mistaken for the usual state.
    if hold_fixed_performance; then
        echo "held fixed-performance"
    elif hold_governors; then
        echo "held cpufreq"
    else
        restore_clocks
    fi
}

undo_change() { # WHAT [USUAL GOVERNOR]. A governor that someone else has set since is left to them.
    case $1 in
    fixed-performance) release_fixed_performance ;;
    governor) read -r current <"$policies/$3" && { [ "$current" != performance ] || echo "$2" >"$policies/$3"; } ;;
    esac
}

restore_clocks() {
    [ -e "$undo" ] || return 0
    restored=yes
    while read -r held_in what usual governor; do
        # A reboot has most likely undone it, and may have taken our right to write: one try is enough.
        undo_change "$what" "$usual" "$governor" || [ "$held_in" != "$boot" ] || restored=''
    done <"$undo" 2>/dev/null
    [ -z "$restored" ] || rm -f "$undo"
}
