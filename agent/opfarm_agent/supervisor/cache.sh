# The cache of trees: models, inputs, libraries and runners.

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

read_room() { # Sets $room to the last line of df
    room=$(exec df -Pk "$work" 2>/dev/null)
    room="df ${room##*"
"}"
}

do_pin() { # USE_NUMBER TREE...: holds the trees, and sets $answer to those that are cached
    enter
    fence
    used=$1 answer=''
    shift
    for tree in "$@"; do
        true >"$mine/pins/$tree" || exit 1
        if is_whole "$tree"; then
            overwrite "$work/cache/$tree/.used" "$used" 2>/dev/null
            answer="${answer:+$answer }$tree"
        elif [ -e "$work/cache/$tree" ]; then
            rm -rf "$work/cache/$tree"
        fi
    done
}

op_pin() { do_pin "$@" && echo "$answer"; }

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
    read_room
    say "$room"
}

op_evict() { # TREE...
    enter
    fence
    for tree in "$@"; do
        is_pinned "$tree" || { rm -f "$work/cache/$tree/.sums" && rm -rf "$work/cache/$tree"; }
    done
}

op_commit() { # TREE USE_NUMBER SIZE SUMS: checks what was pushed to incoming/, and only then caches it
    cd "$mine/incoming" && say "$4" >.sums && say "$3" >.size || exit 1
    say "$2" >.used || exit 1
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
