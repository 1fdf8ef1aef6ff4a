#!/bin/sh
# Writes 300 random genes to genes.fa, and to reads.fa a piece of each in which every 50th base is drawn anew.
awk 'function base() { return substr("ACGT", int(rand() * 4) + 1, 1) }
BEGIN {
    srand(1)
    for (gene = 1; gene <= 300; gene++) {
        whole = piece = ""
        for (i = 1; i <= 2000; i++) {
            whole = whole (own = base())
            if (i > 500 && i <= 800) piece = piece (i % 50 ? own : base())
        }
        print ">gene" gene "\n" whole >"genes.fa"
        print ">read" gene "\n" piece >"reads.fa"
    }
}'
