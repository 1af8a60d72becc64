# Reads temperature, clocks, throttling, battery and load, for the supervisor. The host makes sense of them.
# Samples are taken beside the runner, so they use builtins only: mksh's printf is a program.

SAMPLES_PER_DUMPSYS=10
REST_S=0.1
SHORTEST_ROUND_CS=20
JUST_NOW_CS=50
SLOW_READINGS_LAST_CS=1000
SLOW_READINGS_LAST_IN_A_JOB_CS=6000
# Whole degrees of the CPU, the GPU and the NPU. The section before this one can be hours old.
HAL_CELSIUS='1,/Current temperatures from HAL/d; /trip/d; s/.*mValue=\([0-9]*\)[.0-9]*, mType=[019],.*/\1/p'

show() { # FILE...: the first line of each
    for file in "$@"; do
        value=''
        read -r value <"$file"
        [ -z "$value" ] || echo "file ${file#"$sysroot"} $value"
    done 2>/dev/null
}

show_time() {
    now=''
    { read -r now _ </proc/uptime; } 2>/dev/null
    echo "at $now"
}

read_uptime() { # Sets $now_cs, in hundredths of a second. mksh's integers wrap, but their differences hold.
    { IFS='. ' read -r whole part _ </proc/uptime; } 2>/dev/null && now_cs=$((whole * 100 + 1$part - 100))
}

note() { read_uptime && overwrite "$work/readings/$1" "$boot $now_cs $2"; } 2>/dev/null # NAME [VALUE]

noted_within() { # NAME AGE_CS: sets $value
    read_uptime && { read -r its_boot its_cs value <"$work/readings/$1"; } 2>/dev/null || return 1
    [ "$its_boot" = "$boot" ] && [ $((now_cs - its_cs)) -ge 0 ] && [ $((now_cs - its_cs)) -lt "$2" ]
}

# dumpsys is costly, so a dump that is younger than AGE_CS is shown again.
show_service() { # AGE_CS NAME [ARGUMENT...]
    has dumpsys || return 0
    dump=$work/readings/$2.txt
    if ! noted_within "$2" "$1"; then
        (shift && exec dumpsys "$@") >"$dump" 2>/dev/null </dev/null
        note "$2"
    fi
    echo "service $2"
    say_file "$dump"
}

sample() { # SOURCES [cheap]: paths, and perhaps the word "thermalservice", which a cheap sample skips
    show_time
    for source in $1; do
        case $source in
        /*) show "$sysroot$source" ;;
        *) [ -n "$2" ] || show_service 0 "$source" ;;
        esac
    done
}

# Sets $ticks, of all CPUs, and $busy: those that were neither idle nor spent by this shell's ended children.
count_ticks() {
    ticks=''
    read_uptime && read -r own </proc/$own_pid/stat || return 1
    read -r _ user nice system idle iowait irq softirq steal _ <"$sysroot/proc/stat" || return 1
    set -- ${own##*) }
    busy=$((user + nice + system + irq + softirq + steal))
    ticks=$((busy + idle + iowait)) busy=$((busy - ${14} - ${15})) counted_cs=$now_cs
} 2>/dev/null

note_load() { # NAME LEAST_CS: the percentage since count_ticks, if that was long enough ago to tell
    [ -n "$ticks" ] || return 1
    set -- "$1" "$2" "$ticks" "$busy" "$counted_cs"
    count_ticks && [ $((counted_cs - $5)) -ge "$2" ] && [ $((ticks - $3)) -gt 0 ] || return 1
    value=$((100 * (busy - $4) / (ticks - $3)))
    note "$1" $((value < 0 ? 0 : value)) # A process's ticks and the CPUs' are counted differently.
}

# Sets $load. A device that was surely idle beside its last runner need not rest to show it.
read_load() { # SURELY_IDLE_PERCENT REST_LASTS_CS
    load=''
    { noted_within beside-round $JUST_NOW_CS && [ "$value" -le "$1" ]; } || noted_within at-rest "$2" ||
        { count_ticks && sleep $REST_S && note_load at-rest 0 && noted_within at-rest $JUST_NOW_CS; } || return 0
    load=$value
}

# All that the device shows. With no arguments it leaves the load out; with "again", recent dumps will do.
op_survey() { # [SURELY_IDLE_PERCENT REST_LASTS_CS [again]]
    show_time
    [ -z "$1" ] || { read_load "$1" "$2" && echo "load $load"; }
    for zone in "$sysroot"/sys/class/thermal/thermal_zone*; do show "$zone/type" "$zone/temp"; done
    for cooler in "$sysroot"/sys/class/thermal/cooling_device*; do show "$cooler/type" "$cooler/cur_state"; done
    for policy in "$sysroot"/sys/devices/system/cpu/cpufreq/policy*; do
        show "$policy/related_cpus" "$policy/scaling_cur_freq" "$policy/scaling_max_freq" "$policy/cpuinfo_max_freq"
    done
    for supply in "$sysroot"/sys/class/power_supply/*; do
        show "$supply/type" "$supply/scope" "$supply/present" "$supply/capacity" "$supply/status"
    done
    heat_cs=0 slow_cs=0
    if [ -n "$3" ]; then
        heat_cs=$JUST_NOW_CS slow_cs=$SLOW_READINGS_LAST_CS
        [ ! -e "$mine/surveyed" ] || slow_cs=$SLOW_READINGS_LAST_IN_A_JOB_CS
    fi
    { true >"$mine/surveyed"; } 2>/dev/null
    show_service $heat_cs thermalservice
    show_service $slow_cs battery
    show_service $slow_cs deviceidle get screen # One word, where `dumpsys power` prints hundreds of lines.
}

# Surveys into FILE, and fails unless every value is within the host's limits. Doubt is a failure: the host then
# looks for itself. WHAT is a file's path, or one of the words below.
check_readiness() { # FILE SURELY_IDLE_PERCENT REST_LASTS_CS [WHAT LEAST MOST]...
    op_survey "$2" "$3" again >"$1"
    shift 3
    while [ $# -ge 3 ]; do
        values='' heat=$work/readings/thermalservice.txt
        case $1 in
        /*) read -r values <"$sysroot$1" ;;
        load) values=$load ;;
        battery) values=$(sed -n 's/^ *level: \([0-9]*\).*/\1/p' "$work/readings/battery.txt") ;;
        thermal-status) values=$(sed -n 's/^Thermal Status: \([0-9]*\).*/\1/p' "$heat") ;;
        hal-celsius) values=$(sed -n "$HAL_CELSIUS" "$heat") ;;
        esac
        for value in $values; do [ "$value" -ge "$2" ] && [ "$value" -le "$3" ] || return 1; done
        shift 3
    done 2>/dev/null
}
