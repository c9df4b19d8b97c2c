#!/bin/sh
# A stand-in for a native runner. It measures nothing: each line of cases.txt, "ID NANOSECONDS
# STATUS", scripts a case, and the times get a little noise. SCRIPTED_DELAY is seconds per process.
if [ "$1" = list ]; then
    case " $* " in *" --grid "*) exit 0 ;; esac
    exec awk '{ printf "{\"case\":\"%s\"}\n", $1 }' cases.txt
fi
while [ "$1" != --cases ]; do shift; done
sleep "${SCRIPTED_DELAY:-0}"
# The noise is seeded by the cases and by how many processes of this artifact the device has run.
echo >>"$PRIMFLEET_STATE_DIR/processes"
exec awk -v seed="$(cat cases.txt "$PRIMFLEET_STATE_DIR/processes" | cksum | cut -c 1-8)" '
    NR == FNR { time[$1] = $2; status[$1] = $3; next }
    FNR == 1 { srand(seed) }
    status[$1] == "wrong-unless-first" { status[$1] = FNR == 1 ? "ok" : "wrong" }
    status[$1] == "crash" { exit 70 }
    {
        samples = status[$1] == "ok" ? sprintf("%.3f", time[$1] * (1 + 0.002 * (rand() - 0.5))) : ""
        printf "{\"case\":\"%s\",\"status\":\"%s\",\"protocol\":1,\"samples_ns\":[%s]}\n", $1, status[$1], samples
        fflush()
    }' cases.txt "$2"
