package logstate

import (
	"slices"
	"syscall"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// ClosedByClient is the close reason of a log that no failure closed.
const ClosedByClient = "client"

// State is all that is replicated about a log, but for its records. Maps and
// slices in it are replaced and never changed, so a plain copy is a snapshot.
type State struct {
	Attrs meta.Attrs    `cbor:"1,keyasint"`
	Phase Phase         `cbor:"2,keyasint,omitempty"`
	First tlog.Position `cbor:"3,keyasint,omitzero"`
	Next  tlog.Position `cbor:"4,keyasint,omitzero"`
	// TrimmedTime and LastTime are the commit times of the records before First and Next.
	TrimmedTime int64 `cbor:"5,keyasint,omitempty"`
	LastTime    int64 `cbor:"6,keyasint,omitempty"`
	// KeepFrom is the index of the first segment that a reader may still need. It may lie before First.
	KeepFrom    uint64                   `cbor:"7,keyasint,omitempty"`
	CloseReason string                   `cbor:"8,keyasint,omitempty"`
	Pointers    map[string]tlog.Position `cbor:"9,keyasint,omitempty"`
	Locks       []Lock                   `cbor:"10,keyasint,omitempty"`
	Jobs        []Job                    `cbor:"11,keyasint,omitempty"`
	LastJob     uint64                   `cbor:"12,keyasint,omitempty"`
	// Intent is the last of the catalogue's intents to reach this log, and IntentDone whether it was carried out.
	Intent     uint64 `cbor:"13,keyasint,omitempty"`
	IntentDone bool   `cbor:"14,keyasint,omitempty"`

	// The rest needs cluster version 2.
	// OpenMode is the mode that the log had until it was closed.
	OpenMode uint32 `cbor:"15,keyasint,omitempty"`
	// OpenLine is the stream that wrote the last record, if that is an unfinished line.
	OpenLine uint64 `cbor:"16,keyasint,omitempty"`
	// ClosedAt is when the log was closed, and AwaitsArchive says that archive.after kept it from being archived then.
	ClosedAt      int64 `cbor:"20,keyasint,omitempty"`
	AwaitsArchive bool  `cbor:"21,keyasint,omitempty"`
	// Expired says that expire.after has deleted the log, so that its archive is to go too.
	Expired bool `cbor:"22,keyasint,omitempty"`
	// RotateAt is when rotation falls or fell due, and LineBytes counts the bytes since the last newline. Both are kept only under a rotation setting.
	RotateAt  int64 `cbor:"23,keyasint,omitempty"`
	LineBytes int   `cbor:"24,keyasint,omitempty"`
	// Origin is set in a successor, and Handover in a log that has been rotated.
	Origin   *Origin   `cbor:"30,keyasint,omitempty"`
	Handover *Handover `cbor:"31,keyasint,omitempty"`
	// FirstTime is the commit time of a successor's first record.
	FirstTime int64 `cbor:"32,keyasint,omitempty"`
	// Floor is the record up to which some predecessor has been released for trimming, and Deletions counts the releases for deletion.
	Floor     uint64 `cbor:"33,keyasint,omitempty"`
	Deletions uint64 `cbor:"34,keyasint,omitempty"`
	// Digest is that of a closed log, and Chain is what its archive follows.
	Digest *Digest `cbor:"50,keyasint,omitempty"`
	Chain  *Chain  `cbor:"51,keyasint,omitempty"`
}

// Size is the bytes that a new reader sees.
func (s *State) Size() uint64 { return s.Next.Offset - s.First.Offset }

// Describe returns what users see of a log that has this state.
func (s *State) Describe(entry meta.Entry) meta.Info {
	return meta.Info{
		Entry: entry, Attrs: s.Attrs, State: meta.State(s.Phase.String()), CloseReason: s.CloseReason,
		First: s.First, Next: s.Next, Pointers: s.Pointers, Rotated: s.Rotated(),
	}
}

// Holds reports whether the log has reached the record sought.
func (s *State) Holds(seek tlog.Seek) bool { return !seek.Beyond(s.Next, s.LastTime) }

// CheckStart returns an error if the record sought has been trimmed.
func (s *State) CheckStart(seek tlog.Seek) error {
	if seek.Beyond(s.First, s.TrimmedTime) || seek.By == tlog.ByTime && s.TrimmedTime == 0 {
		return nil
	}
	return errcode.Trimmed.New("retention has removed that record: the first kept is record %d, at offset %d", s.First.Record, s.First.Offset)
}

// CheckEnd returns an error unless the log ends at an offset.
func (s *State) CheckEnd(offset uint64) error {
	if offset != s.Next.Offset {
		return errcode.NotAtEnd.New("a write at offset %d is not at the end of the log, which is %d", offset, s.Next.Offset)
	}
	return nil
}

func (s *State) move(action Action) (err error) {
	s.Phase, err = s.Phase.After(action)
	return err
}

func (s *State) close(action Action, reason string) error {
	wasOpen := s.Phase == Open
	if err := s.move(action); err != nil || !wasOpen {
		return err
	}
	s.CloseReason = reason
	s.Attrs.Mode &^= meta.WriteBits
	url := s.Attrs.Settings.ArchiveOnClose
	s.AwaitsArchive = url != "" && s.Attrs.Settings.ArchiveAfter.Value != 0
	if url != "" && !s.AwaitsArchive {
		return s.startJob(Job{Archive: true, Destination: url})
	}
	return nil
}

// SuccessorAttrs are the attributes for a log that takes this one's place. If this one is closed, they
// allow writing again: to those who could before, or to the owner alone if more than the write bits has changed.
func (s *State) SuccessorAttrs() meta.Attrs {
	attrs := s.Attrs
	switch {
	case s.Phase == Open:
	case s.OpenMode&meta.WriteBits != 0 && s.OpenMode&^meta.WriteBits == attrs.Mode:
		attrs.Mode = s.OpenMode
	default:
		attrs.Mode |= syscall.S_IWUSR
	}
	return attrs
}

// Salvage closes a log whose last records may be lost, so that no record number is ever used twice.
func (s *State) Salvage() {
	s.Locks = nil
	_ = s.close(Close, "recover") // refused only for a deleted log
}

// CheckDelete returns why the log may not be deleted now, if there is a reason in its state. It goes by the step's clock.
func (s *State) CheckDelete(step *IntentStep) error {
	if err := s.Phase.Allows(Delete); err != nil {
		return err
	}
	if step.IfDue && step.Agreed < s.ExpireAt() {
		return errNotDue
	}
	if err := s.CheckUnprotected(step.Agreed); err != nil {
		return err
	}
	if s.Attrs.Settings.Protect && s.Phase != Archived {
		return errcode.NotPermitted.New("the log is protected until it is archived; close and archive it first")
	}
	if err := s.CheckPassed(s.Next.Record); err != nil {
		return err
	}
	if i := slices.IndexFunc(s.Jobs, Job.Running); i >= 0 {
		return errcode.Busy.New("the export to %s has not finished; wait for it, or cancel it", s.Jobs[i].Destination)
	}
	return nil
}

// Needed is the first record that a named pointer or a running copy has yet to read.
func (s *State) Needed() uint64 {
	needed := s.Next.Record
	for _, at := range s.Pointers {
		needed = min(needed, at.Record)
	}
	for _, job := range s.Jobs {
		if job.Running() {
			needed = min(needed, job.First.Record)
		}
	}
	return needed
}
