package logstate

import (
	"bytes"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/engine/meta"
)

// This file says where an automatic rotation cuts a log. A record is never split, so a rotation that
// falls due in the middle of a line waits for a record that ends one. All of it needs cluster version 2.

const (
	// The wait ends once the log has been quiet for lineSilence, or after maxLineWait, or maxLineOvershoot past rotate.bytes.
	lineSilence      = 2 * time.Second
	maxLineWait      = 10 * time.Second
	maxLineOvershoot = 16 << 20
	// More than this without a newline is not taken for a line.
	maxLineBytes = 64 << 10
	// maxHold bounds how long appends wait for one attempt at a rotation.
	maxHold = 2 * time.Second
)

// CutAt is when the log is to be rotated.
func (s *State) CutAt() int64 {
	if s.Phase != Open || s.RotateAt == 0 || s.First.Record == s.Next.Record {
		return Never
	}
	size := s.Attrs.Settings.RotateBytes
	if s.LineBytes == 0 || s.LineBytes > maxLineBytes || size.Set && s.Size() >= size.Value+maxLineOvershoot {
		return s.RotateAt
	}
	return min(after(max(s.RotateAt, s.LastTime), lineSilence), after(s.RotateAt, maxLineWait))
}

// CheckCut refuses an automatic rotation that is not due.
func (s *State) CheckCut(now int64) error {
	if now < s.CutAt() {
		return errNotDue
	}
	return nil
}

// cutCameNearer reports whether an append has made the rotation due earlier than an alarm that was set for the state before it.
// Until RotateAt the alarm is set for that, whether or not a line is unfinished.
func (s *State) cutCameNearer(before *State, now int64) bool {
	return s.RotateAt != 0 && s.CutAt() < before.CutAt() && (before.CutAt() == Never || now >= s.RotateAt)
}

// scheduleRotation keeps RotateAt up to date after an append.
func (s *State) scheduleRotation(wasEmpty bool, now int64) {
	settings := &s.Attrs.Settings
	if wasEmpty {
		s.RotateAt = 0
	}
	if every := settings.RotateEvery; s.RotateAt == 0 && every != 0 {
		s.RotateAt = after(now-now%int64(every), every)
	}
	if size := settings.RotateBytes; size.Set && s.Size() >= size.Value && (s.RotateAt == 0 || s.RotateAt > now) {
		s.RotateAt = now
	}
}

// rescheduleRotation keeps RotateAt up to date after a change of settings.
func (s *State) rescheduleRotation(old *meta.Settings, now int64) {
	settings := &s.Attrs.Settings
	if settings.RotateEvery == old.RotateEvery && settings.RotateBytes == old.RotateBytes {
		return
	}
	s.RotateAt = 0
	if !settings.Rotates() || s.First.Record == s.Next.Record {
		s.LineBytes = 0
		return
	}
	if !old.Rotates() {
		s.LineBytes = 1 // Nobody has looked how the last record ends.
	}
	s.scheduleRotation(false, now)
}

// noteLineEnd keeps LineBytes up to date as data is appended.
func (s *State) noteLineEnd(data []byte) {
	tail := data[max(0, len(data)-maxLineBytes-1):]
	if i := bytes.LastIndexByte(tail, '\n'); i >= 0 {
		s.LineBytes = 0
		tail = tail[i+1:]
	}
	s.LineBytes = min(s.LineBytes+len(tail), maxLineBytes+1)
	if binary := func(b byte) bool { return b < '\a' }; slices.ContainsFunc(tail[max(0, len(tail)-256):], binary) {
		s.LineBytes = maxLineBytes + 1
	}
}

// errCutting answers an append that is being held. It has no code, so the router sends the append again.
var errCutting = errors.New("the log is being rotated")

// Hold keeps a leader from taking appends while its log waits to be cut, so that the cut falls where it was due.
// It is not replicated, and it lapses by itself, so a rotation that cannot be made does not stop the writers.
type Hold struct{ until atomic.Pointer[time.Time] }

// holds begins the hold if it has not begun, and reports whether it lasts.
func (h *Hold) holds() bool {
	if h.until.Load() == nil {
		h.until.CompareAndSwap(nil, new(time.Now().Add(maxHold)))
	}
	until := h.until.Load()
	return until == nil || time.Now().Before(*until)
}

// Reset lets the hold begin again, with the next append that finds the log due.
func (h *Hold) Reset() { h.until.Store(nil) }

// Release lets appends through until the next Reset.
func (h *Hold) Release() { h.until.Store(&time.Time{}) }
