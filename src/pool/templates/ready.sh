#!/bin/sh
# Run by the startd, in its log directory. What it prints goes into the slot's ad.
PATH=${PATH:+$PATH:}/usr/local/bin:/usr/bin:/bin
export PATH
for check in "$0".d/*; do
    if ! timeout -k 5 60 "$check" >UpdraftReadyLog 2>&1 </dev/null; then
        echo "UpdraftReady = false"
        exit 0
    fi
done
[ -s UpdraftReadySince ] || date +%s >UpdraftReadySince
echo "UpdraftReady = true"
echo "UpdraftReadySince = $(cat UpdraftReadySince)"
