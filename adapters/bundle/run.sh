# shellcheck shell=sh disable=SC2154
# What a grid site runs, in the job's folder. The lines before it set gw_format, gw_program and gw_stdin,
# and define gw_launch, which becomes the payload, gw_link_outputs, and the grid's own gw_begin and
# gw_still_wanted.

if [ "$1" = launch ]; then
    true >.gw-begun
    gw_launch
fi

# One line, which is whole or absent: the format, state, host and start, and then what is known of the end.
gw_record() {
    gw_state=$1
    shift
    echo "$gw_format $gw_state $(uname -n) $gw_started $*" >.gw-draft && mv -f .gw-draft .gw-record
}

gw_fail() {
    gw_record failed "$@"
    exit 1
}

gw_link() { [ ! -e "$2" ] || ln -s "$PWD/$2" ".gw-links/$1"; }

gw_link_new_files() {
    for gw_file in * .*; do
        case $gw_file in .gw-* | _condor_stdout | _condor_stderr) continue ;; esac
        # shellcheck disable=SC3013
        [ ! -f "$gw_file" ] || [ "$gw_file" -ot .gw-begun ] || [ "./$gw_file" = "$gw_program" ] ||
            gw_link "output/$gw_file" "$gw_file" || return
    done
}

# From /proc, since a node need not have ps or pgrep.
gw_descendants() {
    # shellcheck disable=SC2013
    for gw_child in $(grep -ls "^PPid:[[:space:]]*$1\$" /proc/[0-9]*/status | cut -d/ -f3); do
        [ "$gw_child" = "$gw_self" ] || { echo "$gw_child" && gw_descendants "$gw_child"; }
    done
}

# Grids do not always end all of a job that they cancel.
# shellcheck disable=SC2086
gw_guard() {
    while gw_still_wanted; do kill -0 $$ || return; done
    kill -0 $$ || return
    gw_self=$(exec /bin/sh -c 'echo $PPID')
    gw_doomed=$(gw_descendants $$)
    kill -TERM $$ $gw_doomed
    sleep 2
    kill -KILL $gw_doomed
}

gw_begin

# After a signal from the site, even exit code 0 may only be the payload's way of giving up.
gw_end=ended
trap 'gw_end=terminated' HUP INT TERM USR2 XCPU
trap : USR1
gw_started=$(date +%s)
gw_record running || exit 1

rm -rf .gw-links .gw-begun
gw_problem=$(tar -xf .gw-in 2>&1) || gw_fail 13 "Cannot unpack the input files: $gw_problem"
mkdir .gw-links .gw-links/output || gw_fail 14 "Cannot write in $PWD"
[ -r "$gw_stdin" ] || gw_fail 8 "Cannot read the input $gw_stdin"
case $gw_program in
./*) chmod u+x "$gw_program" ;;
*/*) [ -f "$gw_program" ] && [ -x "$gw_program" ] ;;
esac || gw_fail 6 "Cannot start $gw_program: there is no such executable file at the site"

gw_guard </dev/null >/dev/null 2>&1 &
/bin/sh "$0" launch
gw_code=$?
gw_ended=$(date +%s)
times >.gw-times
{ read -r _ && read -r gw_user gw_system; } <.gw-times

if [ $gw_end = ended ]; then
    # Links give each output a name of ours, so that no name of the user's can be an option or a path to tar.
    gw_options=-ch
    tar --hard-dereference --version >/dev/null 2>&1 && gw_options='--hard-dereference -ch'
    # shellcheck disable=SC2086
    gw_problem=$({ gw_link_outputs && tar $gw_options -f .gw-out -C .gw-links output; } 2>&1) ||
        gw_fail 12 "The job ended with code $gw_code, but its output cannot be packed: $gw_problem"
fi
gw_record $gw_end "$gw_ended $gw_code $gw_user $gw_system"
[ $gw_end = ended ]
