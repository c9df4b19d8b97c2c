#!/bin/sh
# A stand-in for a native runner that goes only as fast as the test allows. It adds a line to
# $PACE/ledger for each case that it runs, and signs each result with the process that made it.
if [ "$1" = list ]; then
    exec awk '{ printf "{\"case\":\"%s\"}\n", $1 }' cases.txt
fi
while [ "$1" != --cases ]; do shift; done
until [ "$(wc -l <"$PACE/ledger")" -lt "$(cat "$PACE/allowance")" ]; do sleep 0.05; done
read -r process </proc/sys/kernel/random/uuid
exec awk -v process="$process" -v ledger="$PACE/ledger" '
    NR == FNR { time[$1] = $2; next }
    {
        print $1, process >>ledger
        printf "{\"case\":\"%s\",\"status\":\"ok\",\"protocol\":1,\"samples_ns\":[%s],", $1, time[$1]
        printf "\"details\":{\"process\":\"%s\"}}\n", process
    }' cases.txt "$2"
