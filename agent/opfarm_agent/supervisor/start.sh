# The supervisor: all that opfarm does on a device, apart from running the model. The host joins the files of this
# folder into one script, with this one first, and ends it with the call of the operation.
#
#   sh supervisor.sh WORK_DIR SCOPE TOKEN ATTEMPT OPERATION [ARGUMENT...]
#
# With no arguments it only defines its functions. A link's shell reads it once that way, and then calls
# opfarm_supervisor in a subshell for each operation.
#
# POSIX sh for mksh with toybox, BusyBox, dash and macOS. It needs no flock, setsid or /proc, reads no wall
# clock, and leaves sizes to the host, since mksh's integers have 32 bits. docs/agent.md has the folder layout.

opfarm_supervisor() {
    work=$1 scope=$2 token=$3 attempt=$4 operation=$5
    shift 5
    mine=$work/attempts/$attempt undo=$work/clocks.undo
    find_own_pid
    # `exec` keeps a copy of what it closes until it is done. Snapshots of mksh after R59 forget to close that copy if
    # it is descriptor 10, and would keep a lock that way. So they get something harmless to forget.
    [ -z "${KSH_VERSION-}" ] || { exec 3</dev/null && exec 3<&-; }
    boot=unknown uptime_s=0 SECONDS=0
    {
        read -r boot </proc/sys/kernel/random/boot_id || boot=$(PATH=$PATH:/usr/sbin sysctl -n kern.bootsessionuuid)
        IFS=. read -r uptime_s _ </proc/uptime
    } 2>/dev/null
    boot=${boot:-unknown}

    # A tree in the work folder may stand in for the device's own sysfs and Android services.
    sysroot=''
    if [ -d "$work/sysroot" ]; then sysroot=$work/sysroot PATH=$work/sysroot/bin:$PATH; fi
    policies=$sysroot/sys/devices/system/cpu/cpufreq
    "op_$operation" "$@"
}

has() { command -v "$1" >/dev/null 2>&1; }

# mksh has no printf of its own, and its echo reads backslashes. It can read text without starting a program.
# say_start BYTES FILE is for whole lines, and say_rest copies its input.
if [ -n "${KSH_VERSION-}" ]; then
    say() { print -r -- "$1"; }
    say_file() { [ -r "$1" ] && print -r -- "$(<"$1")"; }
    say_start() { text=$(<"$2") && print -r -- "${text:0:$1}"; }
    say_rest() { IFS= read -rN -1 text && print -rn -- "$text"; }
else
    say() { printf '%s\n' "$1"; }
    say_file() { cat "$1" && echo; }
    say_start() { head -c "$@"; }
    say_rest() { cat; }
fi

fail() {
    say "$*" >&2
    exit 1
}

nap() { # SECONDS, which a trap can cut short
    sleep "$1" </dev/null >/dev/null 2>&1 5>&- &
    wait $!
}

# Without truncating, which makes ext4 write the file out. Readers take only its first line.
overwrite() { echo "$2" 1<>"$1"; } # FILE LINE
