// Package proc reads from /proc what FUSE does not say about the thread behind a request.
//
// A thread in a PID namespace that the daemon cannot see into comes as thread 0, and nothing can be read about it.
package proc

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// CheckInterval is how often a thread that waits for an interrupted request is looked at again.
const CheckInterval = 250 * time.Millisecond

// status is the text of /proc/TID/status, which is empty if the thread cannot be seen.
type status string

func statusOf(thread uint32) status {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	return status(text)
}

func (s status) field(name string) string {
	_, rest, _ := strings.Cut(string(s), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

// signals returns a field that is a set of signals.
func (s status) signals(name string) uint64 {
	set, _ := strconv.ParseUint(s.field(name), 16, 64)
	return set
}

func bit(signal syscall.Signal) uint64 { return 1 << (signal - 1) }

// Dying reports whether a thread has had a fatal signal, which the kernel marks as a pending SIGKILL.
func Dying(thread uint32) bool { return statusOf(thread).signals("SigPnd")&bit(syscall.SIGKILL) != 0 }

// Groups returns a thread's supplementary groups.
func Groups(thread uint32) (groups []uint32) {
	for field := range strings.FieldsSeq(statusOf(thread).field("Groups")) {
		if gid, err := strconv.ParseUint(field, 10, 32); err == nil {
			groups = append(groups, uint32(gid))
		}
	}
	return groups
}
