package main

import (
	"os"
	"runtime"
)

// tuneRuntime suits Go's scheduler to a daemon that lives in blocking system calls, unless the environment says otherwise.
func tuneRuntime() {
	// A thread that reads /dev/fuse or syncs keeps its processor until the runtime
	// notices, so with only as many processors as cores, ready work waits for nothing.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 2)
	}
}
