package main

import (
	"fmt"
	"os"

	"github.com/tlogfs/tlogfs/cmd/tlogfs/internal/mounthelper"
	"github.com/tlogfs/tlogfs/fs"
)

// mountHelperName is the name under which the program is the helper of mount(8).
const mountHelperName = "mount.tlogfs"

// These are the exit codes of mount(8).
const (
	exitMountUsage  = 1
	exitMountFailed = 32
)

func runMountHelper(args []string) int {
	request, err := mounthelper.Parse(args)
	if err != nil {
		printError(err)
		fmt.Fprintln(os.Stderr, mounthelper.Usage)
		return exitMountUsage
	}
	if request.Fake {
		return 0
	}
	request.Dir = fs.Resolve(request.Dir)
	if err := request.Mount(untilSignal()); err != nil {
		printError(err)
		return exitMountFailed
	}
	return 0
}
