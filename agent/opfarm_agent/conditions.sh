# Reads temperature, clocks, throttling, battery and load, for the supervisor. The host makes sense of them.
# Samples are taken beside the runner, so they use builtins only: mksh's printf is a program.

# A tree in the work folder may stand in for the device's own sysfs and Android services.
sysroot=''
if [ -d "$work/sysroot" ]; then sysroot=$work/sysroot PATH=$work/sysroot/bin:$PATH; fi

SAMPLES_PER_DUMPSYS=10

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

show_service() { # NAME [ARGUMENT...]
    has dumpsys || return 0
    echo "service $1"
    dumpsys "$@" 2>/dev/null </dev/null
    echo
}

sample() { # SOURCES [cheap]: paths, and perhaps the word "thermalservice", which a cheap sample skips
    show_time
    for source in $1; do
        case $source in
        /*) show "$sysroot$source" ;;
        *) [ -n "$2" ] || show_service "$source" ;;
        esac
    done
}

# Sets $mark: the uptime, the ticks of this shell's children that have ended, and the ticks of all CPUs.
mark_load() {
    mark=''
    { read -r now _ </proc/uptime && read -r own </proc/$$/stat && read -r all <"$sysroot/proc/stat"; } 2>/dev/null ||
        return 0
    set -- ${own##*) }
    mark="$now ${14} ${15} $all"
}

op_survey() { # IDLE_S: all that the device shows, and its load over IDLE_S unless that is 0
    show_time
    if { read -r marks <"$work/last-round"; } 2>/dev/null; then echo "last $marks"; fi
    if [ "$1" != 0 ]; then
        show "$sysroot/proc/stat"
        sleep "$1"
        show "$sysroot/proc/stat"
    fi
    for zone in "$sysroot"/sys/class/thermal/thermal_zone*; do show "$zone/type" "$zone/temp"; done
    for cooler in "$sysroot"/sys/class/thermal/cooling_device*; do show "$cooler/type" "$cooler/cur_state"; done
    for policy in "$sysroot"/sys/devices/system/cpu/cpufreq/policy*; do
        show "$policy/related_cpus" "$policy/scaling_cur_freq" "$policy/scaling_max_freq" "$policy/cpuinfo_max_freq"
    done
    for supply in "$sysroot"/sys/class/power_supply/*; do
        show "$supply/type" "$supply/scope" "$supply/present" "$supply/capacity" "$supply/status"
    done
    show_service thermalservice
    show_service battery
    show_service deviceidle get screen # One word, where `dumpsys power` prints hundreds of lines.
}
