# Print what this device is, as `name=value` lines, and prepare the work folder.
# The caller sets `wanted` to a work folder, or to nothing to have one chosen.
# Every job starts with this, so it reads with builtins and leaves all parsing and arithmetic to the host.
exec 2>/dev/null
LC_ALL=C
export LC_ALL
umask 077

# mksh has no printf of its own, and its echo reads backslashes.
case ${KSH_VERSION-} in
?*) say() { print -r -- "$1=$2"; } ;;
*) say() { printf '%s=%s\n' "$1" "$2"; } ;;
esac

have() { command -v "$1" >/dev/null; }

# say_file NAME FILE: its first line.
say_file() {
    line=
    [ -r "$2" ] && IFS= read -r line <"$2"
    [ -z "$line" ] || say "$1" "$line"
}

# show NAME COMMAND...: its whole output, zero bytes included.
show() {
    echo "<<$1"
    shift
    "$@"
    echo
    echo ">>"
}

# try_folder FOLDER: succeed, from inside it, if files can be made and run there. Otherwise set `why`.
try_folder() {
    made=
    if [ ! -d "$1" ]; then
        why=$(mkdir -p "$1" 2>&1) || return 1
        made=1
    fi
    # The probe is empty, so it needs no free block. It stays, which saves later jobs two forks.
    probe=$1/.can-run
    if [ ! -w "$1" ] || ! true >>"$probe"; then
        why=$( (true >"$probe") 2>&1)
        why=${why:-Permission denied}
    elif { [ -x "$probe" ] || chmod 700 "$probe"; } && "$probe" && cd "$1"; then
        return 0
    else
        why=noexec
        rm -f "$probe"
    fi
    [ -z "$made" ] || rmdir "$1"
    return 1
}

# use_folder FOLDER: succeed when the search is over.
use_folder() {
    if try_folder "$1"; then
        say work_dir "$PWD"
        show df df -Pk .
        return 0
    fi
    say refused "$1: ${why##*: }"
    # A folder that moved whenever a disk filled up would take the device's lock with it.
    case $why in *"No space left"* | *"uota exceeded"*) return 0 ;; esac
    return 1
}

# use_own_folder FOLDER: the same, in a place where someone else may have come first.
use_own_folder() {
    [ -d "${1%/*}/" ] || return 1
    if [ -e "$1" ] && [ ! -O "$1" ]; then
        say refused "$1: it belongs to another user"
        return 1
    fi
    use_folder "$1"
}

choose_folder() {
    case $wanted in
    /*) use_folder "$wanted"; return ;;
    ?*) use_folder "${HOME%/}/${wanted#"~/"}"; return ;;
    esac
    have getprop && use_own_folder /data/local/tmp/opfarm && return
    [ -n "${HOME-}" ] && use_own_folder "${HOME%/}/.opfarm" && return
    uid=$(id -u)
    for parent in /var/tmp /tmp /data /dev/shm; do
        [ ! -L "$parent/opfarm-$uid" ] && use_own_folder "$parent/opfarm-$uid" && return
    done
}

describe_hardware() {
    for name in machine soc_id family serial_number; do
        say_file "soc0.$name" "/sys/devices/soc0/$name"
    done
    for name in model compatible serial-number; do
        file=/sys/firmware/devicetree/base/$name
        [ ! -r "$file" ] || show "tree.$name" cat "$file"
    done
    say_file product /sys/class/dmi/id/product_name
    say_file memory /proc/meminfo
    say_file boot_id /proc/sys/kernel/random/boot_id
    say_file cpus /sys/devices/system/cpu/present
    for cpu in /sys/devices/system/cpu/cpu[0-9]*; do
        say_file "${cpu##*/}.khz" "$cpu/cpufreq/cpuinfo_max_freq"
        say_file "${cpu##*/}.capacity" "$cpu/cpu_capacity"
    done
}

describe_macos() {
    PATH=$PATH:/usr/sbin
    show sysctl sysctl hw.model hw.memsize hw.ncpu hw.perflevel1.logicalcpu machdep.cpu.brand_string \
        kern.osproductversion kern.osversion kern.bootsessionuuid sysctl.proc_translated
}

describe_system() {
    show uname uname -srm
    if have getprop; then show properties getprop; fi
    for file in /etc/os-release /usr/lib/os-release; do
        [ -r "$file" ] || continue
        while IFS= read -r line || [ -n "$line" ]; do
            say os_release "$line"
        done <"$file"
        break
    done
    # Another process reads the map, because qemu-user shows a process its own map as the guest would see it.
    show maps grep -e qemu -e rosetta "/proc/$$/maps"
}

describe_libraries() {
    for file in /lib/ld-*.so* /lib64/ld-*.so* /system/bin/linker64 /system/bin/linker; do
        [ ! -e "$file" ] || say loader "$file"
    done
    for file in /lib/ld-musl-*.so.1; do
        [ ! -x "$file" ] || say musl "$("$file" 2>&1 | grep Version)"
    done
    if ! { have getconf && line=$(getconf GNU_LIBC_VERSION) && say glibc "$line"; }; then
        for file in /lib64/libc.so.6 /lib/libc.so.6 /lib/*/libc.so.6 /usr/lib/libc.so.6 /usr/lib/*/libc.so.6; do
            [ -e "$file" ] && line=$("$file" || grep -a 'release version' "$file") || continue
            line=${line#*release version }
            say glibc "${line%%[!0-9.]*}"
            break
        done
    fi
    for folder in /vendor/lib64 /vendor/lib /vendor/lib/rfsa/adsp /vendor/dsp/cdsp /odm/lib64 /system/lib64 \
        /usr/lib /usr/lib64 /usr/lib/aarch64-linux-gnu /usr/local/lib /usr/lib/rfsa/adsp /usr/lib/dsp/cdsp; do
        for file in "$folder"/libQnn*.so; do
            [ ! -e "$file" ] || say qnn "$file"
        done
    done
}

# find_library NAME: set `file` to where the loader would find it.
find_library() {
    folders=${LD_LIBRARY_PATH-}:/vendor/lib64:/usr/lib:/usr/lib64:/lib:/lib64:
    while [ -n "$folders" ]; do
        file=${folders%%:*}/$1 folders=${folders#*:}
        [ ! -e "$file" ] || return 0
    done
    for file in /usr/lib/*-linux-gnu*/"$1" /lib/*-linux-gnu*/"$1"; do
        [ ! -e "$file" ] || return 0
    done
    file=$(PATH=$PATH:/sbin:/usr/sbin ldconfig -p | grep -F "$1 (") || return 1
    file=${file##*=> }
}

describe_npu() {
    for name in libcdsprpc.so libatomic.so.1; do
        if find_library "$name"; then say "$name" "$file"; else say missing "$name"; fi
    done
    if find_library libcdsprpc.so.1; then say libcdsprpc.so.1 "$file"; fi
    for file in /dev/fastrpc-cdsp /dev/fastrpc-cdsp-secure /dev/adsprpc-smd /dev/adsprpc-smd-secure; do
        if [ -r "$file" ]; then say node.open "$file"; elif [ -e "$file" ]; then say node.closed "$file"; fi
    done
}

# They are no facts. A report for a bug needs them to take them out of the logs.
describe_names() {
    say private "${USER-}"
    say private "${HOME-}"
    say_file private /proc/sys/kernel/hostname
}

describe_python() {
    for name in python3 python python3.14 python3.13 python3.12 python3.11 python3.10 python3.9 python3.8; do
        # Without Apple's developer tools this one is a stub, which opens a window that offers them.
        if have xcode-select && [ "$(command -v "$name")" = /usr/bin/python3 ]; then
            xcode-select -p >/dev/null || continue
        fi
        have "$name" && line=$("$name" -E -S -B -c 'import sys, ctypes
sys.version_info >= (3, 8) or sys.exit(1)
print("%d.%d.%d " % sys.version_info[:3] + sys.executable)') || continue
        say python "$line"
        return
    done
}

# Python takes about as long to start as all the rest, so it starts meanwhile, and its line waits in the pipe.
describe_python | {
    if [ -d /System/Library/CoreServices ]; then
        describe_macos
    else
        describe_hardware
        describe_libraries
        describe_npu
    fi
    describe_system
    describe_names
    choose_folder
    cat
}

# Last, since it is binary: the start of sh tells which programs run here, and names their loader.
echo "--sh--"
file=$(command -v sh)
head -c 2048 "$file" || dd if="$file" bs=2048 count=1
exit 0
