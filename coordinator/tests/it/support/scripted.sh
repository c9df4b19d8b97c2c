#!/bin/sh
# A stand-in for a native runner. It measures nothing: each line of cases.txt, "ID NANOSECONDS
# STATUS", scripts a case, and the times get a little noise. SCRIPTED_DELAY is seconds per process.
if [ "$1" = list ]; then
    case " $* " in *" --grid "*) exit 0 ;; esac
    exec awk '{ printf "{\"case\":\"%s\"}\n", $1 }' cases.txt
fi
while [ "$1" != --cases ]; do shift; done
sleep "${SCRIPTED_DELAY:-0}"
exec awk -v seed=$$ '
    NR == FNR { time[$1] = $2; status[$1] = $3; next }
    FNR == 1 { srand(seed) }
    status[$1] == "crash" { exit 70 }
    {
        samples = status[$1] == "ok" ? sprintf("%.3f", time[$1] * (1 + 0.002 * (rand() - 0.5))) : ""
        printf "{\"case\":\"%s\",\"status\":\"%s\",\"protocol\":1,\"samples_ns\":[%s]}\n", $1, status[$1], samples
        fflush()
    }' cases.txt "$2"
