package main

import (
	"os"
	"runtime"
)

// ballast is never touched and so takes no memory. It keeps a heap that is
// small, but that records stream through, from being collected every few milliseconds.
var ballast []byte //nolint:unused // only the collector looks at it

// tuneRuntime suits Go's scheduler to a daemon that lives in blocking system calls, unless the environment says otherwise.
func tuneRuntime() {
	// A thread that reads /dev/fuse or syncs keeps its processor until the runtime
	// notices, so with only as many processors as cores, ready work waits for nothing.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 3)
	}
}

// tuneCollector suits every command: a short one ends with no collection at all.
func tuneCollector() {
	if os.Getenv("GOGC") == "" {
		ballast = make([]byte, 24<<20)
	}
}
