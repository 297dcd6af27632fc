package main

import (
	"os"
	"runtime"
)

// ballast raises the heap size at which the garbage collector runs. Without it, records streaming through a
// small heap would trigger a collection every few milliseconds. It is never touched, so it takes no physical
// memory.
var ballast []byte //nolint:unused // only the collector looks at it

// tuneRuntime adapts Go's scheduler to a daemon that spends its time in blocking system calls, unless
// GOMAXPROCS is set.
func tuneRuntime() {
	// A thread that blocks in a read of /dev/fuse or in a sync keeps its scheduler processor until the
	// runtime notices. With only as many processors as cores, runnable goroutines would wait while cores are
	// idle.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 3)
	}
}

// tuneCollector allocates the ballast, unless GOGC is set.
func tuneCollector() {
	if os.Getenv("GOGC") == "" {
		ballast = make([]byte, 24<<20)
	}
}
