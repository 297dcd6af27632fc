// Package fault is how a replica gives up. Raft panics on any storage error, so the
// code around it does the same, and the group recovers the panic and stops that one replica.
package fault

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// Must panics on an error that leaves the replica's state unknown.
func Must(err error) {
	if err != nil {
		panic(err)
	}
}

// FromPanic turns a recovered value into an error. A value that suggests a bug gets the stack added.
func FromPanic(cause any) error {
	err, _ := cause.(error)
	if _, bug := cause.(runtime.Error); bug || err == nil {
		return fmt.Errorf("%v\n%s", cause, debug.Stack())
	}
	return err
}
