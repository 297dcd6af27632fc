package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// version returns the version that the Go tool stamped into the program, from a tag or a commit.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

type versionCommand struct{}

func (versionCommand) Run() error {
	_, err := fmt.Printf("tlogfs %s %s %s/%s\n", version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return err
}
