// Package faults tests clusters of real processes, through their mounts, as
// nodes die, networks partition, disks fill and bits flip. It has only tests.
//
// Two of them can run for as long as asked:
//
//	go test ./integration/faults -run RandomFaults -v -timeout 0 -faults 30m -seed 7
//	go test ./integration/faults -run Soak -v -timeout 0 -soak 20m
package faults
