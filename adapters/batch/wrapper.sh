# shellcheck shell=sh disable=SC2154,SC2016,SC3028
# What the scheduler runs. The lines before it set gw_root, gw_series, gw_first, gw_index and gw_id.
# A record is the name of an empty file, so it is whole or absent, and one listing reads them all.
# LC_ALL=C saves a program a third of its cost, which goes to loading a locale.

gw_token=$gw_series-$((gw_first + gw_index))
cd "$gw_root/jobs/$gw_token" 2>/dev/null || exit 0

# One batch job gets the token. NFS can tell the winner that it failed, so the link has the last word.
# A plain file in its place is the gateway's: the token is revoked.
if ! LC_ALL=C ln -s "$gw_id" claim 2>/dev/null && [ "$(readlink claim)" != "$gw_id" ]; then
    [ -h claim ] || [ -f claim ] || echo "gw: cannot write in $PWD" >&2
    exit 0
fi
[ -e over ] && exit 0

gw_run=1
while [ -e "run.$gw_run" ]; do gw_run=$((gw_run + 1)); done
if [ "$gw_run" -gt 1 ]; then
    rm -rf sandbox failed outputs
    mkdir sandbox
fi
true >"run.$gw_run" || exit 1

gw_record() { true >"$gw_root/records/$gw_token~$gw_run~${gw_now:-${EPOCHSECONDS:-$(LC_ALL=C date +%s)}}~$1"; }

# After any signal, even exit code 0 may only be the payload's way of giving up. Slurm sends CONT first.
gw_calm=calm gw_now=''
trap '[ $gw_calm = calm ] && gw_calm=stirred' CONT USR1
trap 'gw_calm=terminated' HUP INT TERM USR2 XCPU

[ -n "$gw_host" ] || gw_host=$(uname -n)
gw_record "start~$gw_host~$gw_id" || exit 1

# Each way sets gw_how, gw_code and as many figures as it can.
gw_launch='. ./job.sh && gw_launch'
gw_run_payload() {
    gw_how='' gw_user='' gw_system='' gw_peak=''
    if command -v perl >/dev/null; then
        # The number of getrusage depends on the processor, which the head of any program gives away.
        PERL_SKIP_LOCALE_INIT=1 perl -e '
            delete $ENV{PERL_SKIP_LOCALE_INIT};
            $SIG{$_} = sub {} for qw(HUP INT TERM USR1 USR2 XCPU);
            defined($child = fork) or exit 1;
            $child or exec @ARGV or exit 127;
            1 until waitpid($child, 0) == $child;
            @end = $? & 127 ? ("signal", $? & 127) : ("exit", $? >> 8);
            $^O eq "linux" and open(SELF, "<", $^X) and read(SELF, $head, 20);
            $call = {"2 62" => 98, "2 183" => 165, "2 243" => 165, "2 21" => 77}->{join " ", unpack "x4Cx13S", $head}
                if $head;
            $usage = "\0" x 256;
            @peak = unpack "x32q", $usage if $call and syscall($call, -1, $usage) == 0;
            print "@end @{[time, (times)[2, 3]]} @peak\n"' /bin/sh -c "$gw_launch" >usage
        gw_status=$?
        read -r gw_how gw_code gw_now gw_user gw_system gw_peak <usage
    elif env time -f '' -o usage true 2>/dev/null; then
        env time -f '%U %S %M' -o usage /bin/sh -c "$gw_launch"
        gw_status=$? gw_code=$gw_status
        while read -r gw_1 gw_2 gw_3 _ gw_5; do
            case $gw_1/$gw_2 in
            Command/terminated) gw_how=signal gw_code=$gw_5 ;;
            [0-9]*) gw_how=${gw_how:-exit} gw_user=$gw_1 gw_system=$gw_2 gw_peak=$gw_3 ;;
            esac
        done <usage
    else
        /bin/sh -c "$gw_launch"
        gw_status=$? gw_how=status gw_code=$gw_status
        times >usage
        { read -r _ && read -r gw_user gw_system; } <usage
    fi
    [ -n "$gw_how" ] || gw_how=unseen gw_code=$gw_status
    [ -s failed ] && gw_how=failed && read -r gw_code <failed
}

# shellcheck disable=SC1091
. ./job.sh
gw_start_clock
gw_run_payload
while gw_goes_on; do gw_run_payload; done

gw_collect >outputs
cd "$gw_root/jobs/$gw_token" || exit 1

# Whoever cancels us makes this file first. We make it once there is a result that a requeue must not redo.
[ -e over ] && gw_calm=terminated
[ "$gw_calm" = calm ] && [ "$gw_how" != signal ] && [ "$gw_how" != unseen ] && [ "$gw_code" -le 128 ] && true >over
gw_record "end~$gw_how~$gw_code~$gw_calm~$gw_user~$gw_system~$gw_peak"

# Some schedulers take particular codes as orders.
[ "$gw_how" = saved ] || [ "$gw_how$gw_code" = exit0 ] || [ "$gw_how$gw_code" = status0 ]
