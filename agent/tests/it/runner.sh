#!/bin/sh
# A native runner whose cases are the lines `NAME COMMAND` of the file `cases`. What a command
# prints becomes the result's `path`. The file `at-exit` is run after the last case, and
# `at-listing` before a listing.
if [ "$1" = list ]; then
    [ ! -e at-listing ] || . ./at-listing
    while read -r name _; do echo "{\"case\":\"$name\"}"; done <cases
    exit
fi
while [ "$1" != --cases ]; do shift; done
for name in $(cat "$2"); do
    said=$(eval "$(sed -n "s/^$name //p" cases)")
    echo "{\"case\":\"$name\",\"status\":\"ok\",\"protocol\":1,\"samples_ns\":[1],\"path\":\"$said\"}"
done
[ ! -e at-exit ] || . ./at-exit
