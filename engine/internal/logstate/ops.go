package logstate

import (
	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// Op is one change to a log. At most one field after Caller is set; with none, it is an append.
type Op struct {
	Caller  meta.Caller  `cbor:"1,keyasint,omitempty"`
	Append  *Conditions  `cbor:"2,keyasint,omitempty"`
	Change  *meta.Change `cbor:"3,keyasint,omitempty"`
	Close   *string      `cbor:"4,keyasint,omitempty"` // the reason
	Pointer *PointerMove `cbor:"5,keyasint,omitempty"`
	Trim    *Trimming    `cbor:"6,keyasint,omitempty"`
	Intent  *IntentStep  `cbor:"7,keyasint,omitempty"`
	Lock    *LockChange  `cbor:"8,keyasint,omitempty"`
	Start   *Job         `cbor:"9,keyasint,omitempty"`
	Report  *Job         `cbor:"10,keyasint,omitempty"`
	// CancelExports gives up the exports that have not finished.
	CancelExports bool `cbor:"11,keyasint,omitempty"`
	// Refused stands in for a request that was refused, so that an earlier attempt at it cannot succeed later.
	Refused *errcode.Error `cbor:"12,keyasint,omitempty"`
	// Version is the cluster version under which the operation was made, if that is above 1. It says which rules apply.
	Version uint32 `cbor:"13,keyasint,omitempty"`
	// ArchiveDue starts the archive that archive.after has put off. It needs cluster version 2.
	ArchiveDue bool `cbor:"20,keyasint,omitempty"`
	// Release needs cluster version 2.
	Release *Release `cbor:"30,keyasint,omitempty"`
	// Digest and Chain need cluster version 2.
	Digest *Digest `cbor:"50,keyasint,omitempty"`
	Chain  *Chain  `cbor:"51,keyasint,omitempty"`
}

// Conditions are what an append requires of the log.
type Conditions struct {
	Offset *uint64 `cbor:"1,keyasint,omitempty"` // where it ends
	Next   *uint64 `cbor:"2,keyasint,omitempty"`
	Holder *Holder `cbor:"3,keyasint,omitempty"` // who has a lock
	// KeepTimes takes each run's own time, for records that are copied from another log.
	KeepTimes bool `cbor:"4,keyasint,omitempty"`

	// The rest is for a log that is framed by lines, and needs cluster version 2.
	// Stream wrote the first record. OpenLine wrote the last, if that is an unfinished line.
	Stream   uint64 `cbor:"5,keyasint,omitempty"`
	OpenLine uint64 `cbor:"6,keyasint,omitempty"`
	// EndsLine says that the leader has put a newline before the records, which the result does not count.
	EndsLine bool `cbor:"7,keyasint,omitempty"`
}

// Encode returns the operation of an append with these conditions, which is empty if there are none.
func (c Conditions) Encode() []byte {
	if c == (Conditions{}) {
		return nil
	}
	return codec.Marshal(Op{Append: new(c)})
}

// Trimming moves the start of the log, or frees the segments before it.
type Trimming struct {
	First    tlog.Position
	Time     int64 // of the record before First
	KeepFrom uint64
	Forced   bool // by the hard cap, whatever pointers there are
	// Settings are those by which the leader planned the trim.
	Settings meta.Settings
	// Released says that the pointers of the series allow the trim of a rotated log. It needs cluster version 2.
	Released bool `cbor:",omitempty"`
}

// IntentStep is the log's part in a change that the catalogue has begun. With
// neither Delete nor Rotate it only makes sure that the step can no longer happen.
type IntentStep struct {
	ID     uint64
	Delete bool
	Rotate bool
	// Next is where an open log ended when it was seen to have no writer. Only cluster version 1 goes by it.
	Next uint64
	// FirstTime is that of the first record kept, for the rotation of a log that is no successor. It needs cluster version 2.
	FirstTime int64 `cbor:",omitempty"`

	// The rest needs cluster version 2.
	// IfDue marks the step of a policy, which is refused unless the log's settings ask for it.
	IfDue bool `cbor:",omitempty"`
	// Agreed is the time that most members' clocks had reached. A deletion goes by it, and not by the leader's clock.
	Agreed int64 `cbor:",omitempty"`
	// Settings are those from which a successor's were copied. The log must still have them.
	Settings *meta.Settings `cbor:",omitempty"`
}

// apply changes s, which the caller discards on an error, and returns the result's value.
func (s *State) apply(op *Op, runs []byte, now int64) (uint64, error) {
	wasOpen, mode := s.Phase == Open, s.Attrs.Mode
	value, err := s.dispatch(op, runs, now)
	if op.Version >= 2 && wasOpen && s.Phase != Open {
		s.OpenMode, s.ClosedAt = mode, now
		s.Digest = s.WantedDigest()
	}
	return value, err
}

func (s *State) dispatch(op *Op, runs []byte, now int64) (uint64, error) {
	if op.Intent != nil {
		return s.stepIntent(op.Intent, op.Caller, now, op.Version)
	}
	if err := s.Phase.Allows(Use); err != nil {
		return 0, err
	}
	switch {
	case op.Refused != nil:
		return 0, op.Refused
	case op.Change != nil:
		return 0, s.change(op.Caller, op.Change, now, op.Version)
	case op.Trim != nil:
		return 0, s.trim(op.Trim, now)
	case op.Release != nil:
		return s.release(op.Release)
	case op.Lock != nil:
		return 0, s.changeLock(op.Lock)
	case op.Report != nil:
		return 0, s.reportJob(*op.Report)
	case op.Digest != nil:
		return 0, s.putDigest(op.Digest)
	case op.Chain != nil:
		s.putChain(op.Chain)
		return 0, nil
	case len(runs) > 0 || op.Append != nil:
		first := s.Next.Record
		if op.Append != nil && op.Append.EndsLine {
			first++
		}
		return first, s.append(op.Append, runs, now)
	}
	if err := s.Attrs.RequireOwner(op.Caller); err != nil {
		return 0, err
	}
	switch {
	case op.Close != nil:
		return 0, s.close(Close, *op.Close)
	case op.Pointer != nil:
		return s.movePointer(*op.Pointer)
	case op.Start != nil:
		err := s.startJob(*op.Start)
		return s.LastJob, err
	case op.ArchiveDue:
		return 0, s.startDueArchive(now)
	case op.CancelExports:
		return 0, s.cancelExports()
	}
	return 0, errcode.Invalid.New("the request asks for nothing")
}

// A copied record's time may be this far ahead of ours, because two clusters' clocks differ.
const maxClockLeadNanos = 3600e9

func (s *State) append(c *Conditions, runs []byte, now int64) error {
	if err := s.Phase.Allows(Append); err != nil {
		return err
	}
	switch {
	case c == nil:
	case c.Holder != nil && s.findLock(*c.Holder) < 0:
		return errcode.LockLost.New("the writer's lock was lost with its node, and another may hold it now")
	case c.Offset != nil && *c.Offset != s.Next.Offset:
		return s.CheckEnd(*c.Offset)
	case c.Next != nil && *c.Next != s.Next.Record:
		return errcode.NotAtEnd.New("the next record is %d, not %d", s.Next.Record, *c.Next)
	}
	s.OpenLine = 0
	if c != nil && s.Attrs.Settings.Lines {
		s.OpenLine = c.OpenLine
	}
	// A copy of another log, by a mirror or a restore, is cut where its source is.
	rotates := s.Attrs.Settings.Rotates() && (c == nil || !c.KeepTimes)
	wasEmpty := s.First.Record == s.Next.Record
	run := tlog.Run{Start: s.Next}
	for len(runs) > 0 {
		var err error
		if runs, err = run.Decode(runs); err != nil {
			return errcode.Invalid.New("the records are malformed")
		}
		if run.Time < s.LastTime || run.Time > max(now, s.earliestStamp())+maxClockLeadNanos {
			return errcode.Invalid.New("the time of record %d is before that of the last, or far in the future", run.Start.Record)
		}
		if s.LastTime == 0 && s.Origin != nil {
			s.FirstTime = run.Time
		}
		s.Next = run.End()
		s.LastTime = run.Time
		s.Attrs.Mtime, s.Attrs.Ctime = run.Time, now
		if rotates {
			s.noteLineEnd(run.Data)
		}
	}
	if rotates {
		s.scheduleRotation(wasEmpty, now)
	}
	return nil
}

func (s *State) change(c meta.Caller, change *meta.Change, now int64, version uint32) error {
	old := s.Attrs
	var err error
	if s.Attrs, err = old.Changed(c, change, now, version); err != nil {
		return err
	}
	s.Attrs.Mode &^= meta.SetIDBits
	s.rescheduleRotation(&old.Settings, now)
	if !s.Attrs.Settings.Lines {
		s.OpenLine = 0
	}
	switch before, after := old.Mode&meta.WriteBits, s.Attrs.Mode&meta.WriteBits; {
	case version < 2 && s.Attrs.Settings.Lines != old.Settings.Lines && s.LastTime != 0:
		return errcode.NotPermitted.New("before cluster version 2, framing is fixed once the log has a record")
	case after&^before != 0:
		return s.move(AddWriteBit)
	case before != 0 && after == 0:
		return s.close(Close, ClosedByClient)
	}
	return nil
}

func (s *State) trim(t *Trimming, now int64) error {
	if err := s.move(Trim); err != nil {
		return err
	}
	if t.First.Record > s.First.Record {
		if s.Rotated() && !t.Forced && !t.Released {
			return errcode.Conflict.New("the log was rotated while its trimming was planned")
		}
		if t.Settings != s.Attrs.Settings || !t.Settings.Retains() || t.First.Record > s.Next.Record || !t.Forced && t.First.Record > s.Needed() {
			return errcode.Conflict.New("the log changed while its trimming was planned")
		}
		if protect := t.Settings.ProtectFor; protect != 0 && now < after(t.Time, protect) {
			return errcode.Conflict.New("protect still holds the records")
		}
		s.First, s.TrimmedTime = t.First, t.Time
	}
	s.KeepFrom = max(s.KeepFrom, t.KeepFrom)
	return nil
}

// stepIntent returns 1 if the intent has been carried out, now or before.
func (s *State) stepIntent(step *IntentStep, c meta.Caller, now int64, version uint32) (done uint64, err error) {
	switch {
	case step.ID == s.Intent && s.IntentDone:
		return 1, nil
	case step.ID <= s.Intent:
		return 0, nil
	case version < 2 && step.Delete && s.Phase == Open && s.Next.Record != step.Next:
		err = errcode.Busy.New("the log is being written")
	case version < 2 && step.Rotate && s.Phase != Open:
		err = s.Phase.Allows(Append)
	case step.Delete:
		if err = s.CheckDelete(step); err == nil {
			err = s.move(Delete)
		}
		s.Expired = step.IfDue
	case step.Rotate && step.Settings != nil && *step.Settings != s.Attrs.Settings:
		err = errcode.Conflict.New("the log's settings changed while it was being rotated")
	case step.Rotate && step.IfDue && now < s.CutAt():
		err = errNotDue
	case step.Rotate:
		if err = s.Attrs.RequireOwner(c); err == nil {
			err = s.close(Rotate, ClosedByClient)
		}
		if version >= 2 {
			s.handOver(step.FirstTime)
		}
	}
	s.Intent = step.ID
	s.IntentDone = step.Delete || step.Rotate
	if s.IntentDone {
		done = 1
	}
	return done, err
}
