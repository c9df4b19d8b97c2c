#!/bin/sh
# A stand-in for a native runner with a tuning grid. It measures nothing: each line of cases.txt,
# "TYPES INPUT BS NANOSECONDS STATUS", scripts a case, and BS is 0 for a default case. The status
# `late` is `ok` in the first three invocations that hold the case, and `wrong` from then on.
named='
    function default_id() { return "device_search_n/" $1 "/" $2 }
    function id() { return default_id() ($3 ? "/" $3 : "") }'
if [ "$1" = list ]; then
    case " $* " in *" --grid "*) grid=1 ;; *) grid=0 ;; esac
    exec awk -v grid=$grid "$named"'
        !grid && !$3 { printf "{\"case\":\"%s\"}\n", id() }
        grid && $3 {
            printf "{\"case\":\"%s\",\"candidate\":{\"default_case\":\"%s\",", id(), default_id()
            printf "\"family\":\"device_search_n\",\"types\":\"%s\",", $1
            printf "\"config\":{\"bs\":\"%s\",\"ipt\":\"8\"}}}\n", $3
        }' cases.txt
fi
while [ "$1" != --cases ]; do shift; done
cat "$2" >> "$PRIMFLEET_CACHE_DIR/ran"
exec awk -v seed=$$ "$named"'
    FNR == 1 { file++; srand(seed) }
    file == 1 { time[id()] = $4; status[id()] = $5; next }
    file == 2 { ran[$1]++; next }
    {
        said = status[$1] != "late" ? status[$1] : ran[$1] > 3 ? "wrong" : "ok"
        samples = said == "ok" ? sprintf("%.3f", time[$1] * (1 + 0.002 * (rand() - 0.5))) : ""
        printf "{\"case\":\"%s\",\"status\":\"%s\",\"protocol\":1,\"samples_ns\":[%s]}\n", $1, said, samples
    }' cases.txt "$PRIMFLEET_CACHE_DIR/ran" "$2"
