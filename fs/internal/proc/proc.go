// Package proc reads from /proc what FUSE does not say about the thread behind a request.
//
// A thread in a PID namespace that the daemon cannot see into comes as thread 0, and nothing can be read about it.
package proc

import (
	"bytes"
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

// Dying reports whether a thread has had a fatal signal: the kernel marks that as a pending SIGKILL, and with a flag once it has been taken.
func Dying(thread uint32) bool {
	const flagsField, killedBySignal = 6, 0x400 // The fields count from the one after the name.
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", thread))
	var flags uint64
	if fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])); len(fields) > flagsField {
		flags, _ = strconv.ParseUint(fields[flagsField], 10, 64)
	}
	return flags&killedBySignal != 0 || statusOf(thread).signals("SigPnd")&bit(syscall.SIGKILL) != 0
}

// Signalled reports whether a signal waits that will run a handler or end the thread. It is true of a thread that cannot be seen.
func Signalled(thread uint32) bool {
	s := statusOf(thread)
	var harmless uint64
	for _, signal := range []syscall.Signal{
		syscall.SIGSTOP, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU, syscall.SIGCONT, syscall.SIGCHLD, syscall.SIGURG, syscall.SIGWINCH,
	} {
		harmless |= bit(signal)
	}
	pending := (s.signals("SigPnd") | s.signals("ShdPnd")) &^ s.signals("SigBlk") &^ s.signals("SigIgn")
	return s == "" || pending&^(harmless&^s.signals("SigCgt")) != 0
}

// Process returns the id of a thread's process, or 0.
func Process(thread uint32) uint32 {
	id, _ := strconv.ParseUint(statusOf(thread).field("Tgid"), 10, 32)
	return uint32(id)
}

// Groups returns a thread's supplementary groups.
func Groups(thread uint32) (groups []uint32) {
	for field := range strings.FieldsSeq(statusOf(thread).field("Groups")) {
		if gid, err := strconv.ParseUint(field, 10, 32); err == nil {
			groups = append(groups, uint32(gid))
		}
	}
	return groups
}
