package catalog

import (
	"slices"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// Intent is a change that must commit in a log's group as well as in the catalogue. It
// holds its names from when it begins until the log's answer resolves it.
type Intent struct {
	ID  uint64
	Log tlog.ID // to be deleted, or rotated
	// Other takes Log's name: what is being renamed over it, or its successor. It is 0 for a removal.
	Other  tlog.ID
	Rotate bool
}

// Rotation begins an intent, whose id is the result. The successor holds the
// new name until then, and the two logs swap names when it is resolved.
type Rotation struct {
	Log     Seen
	NewName string
	Attrs   meta.Attrs // the log's current ones
	Nodes   Candidates
	// Start is where the successor begins, unless the log ends after that record. It needs cluster version 2.
	Start tlog.Position `cbor:",omitzero"`
}

// Resolution ends an intent.
type Resolution struct {
	Intent uint64
	Done   bool // the log carried out its step
	// Keep unlinks a deleted log instead of dropping it. It needs cluster version 2.
	Keep bool `cbor:",omitempty"`
	// Handover is from the state of a log that has been rotated under cluster version 2.
	Handover *logstate.Handover `cbor:",omitempty"`
	// ExpiredArchive is from the state of a log that has expired, which it can only under cluster version 2. It needs Keep.
	ExpiredArchive *logstate.Job `cbor:",omitempty"`
}

// PendingIntents returns the intents that have not been resolved.
func (c *Catalog) PendingIntents() []Intent {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Clone(c.Intents)
}

// HasSeen reports whether this copy has applied the beginning of an intent.
func (c *Catalog) HasSeen(intent uint64) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return intent <= uint64(c.LastID)
}

var errRotated = errcode.NotPermitted.New("the log has been rotated already; rotate the one that took its place")

// CheckNotRotated refuses a log that has had a successor. A second one would take over the first one's writers.
func (c *Catalog) CheckNotRotated(log *Entry) error {
	if log.Rotated || c.Head(log.Lineage) > log.ID { // Cluster version 1 did not set Rotated.
		return errRotated
	}
	return nil
}

// GetPlaced is Get for a log whose replicas may be made. It returns nil for a successor that is
// not in place yet, because only the resolution says where that begins.
func (c *Catalog) GetPlaced(log tlog.ID) *Entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if e := c.entries[log]; e != nil && !c.reserved(e) {
		return e
	}
	return nil
}

// reserved reports whether an entry is a successor that is not in place yet.
func (c *Catalog) reserved(e *Entry) bool {
	return e.Intent != 0 && slices.ContainsFunc(c.Intents, func(i Intent) bool { return i.Rotate && i.Other == e.ID })
}

func (c *Catalog) begin(intent Intent, made ...*Entry) uint64 {
	c.LastID++
	intent.ID = uint64(c.LastID)
	c.Intents = append(c.Intents, intent)
	for _, e := range made {
		e.Intent = intent.ID
		c.put(e)
	}
	c.mark(intent, intent.ID)
	return intent.ID
}

func (c *Catalog) mark(intent Intent, holder uint64) {
	for _, id := range []tlog.ID{intent.Log, intent.Other} {
		if c.entries[id] != nil {
			c.update(id, func(e *Entry) { e.Intent = holder })
		}
	}
}

func (c *Catalog) rotate(caller meta.Caller, r *Rotation, now int64) (uint64, error) {
	old, err := c.claim(caller, r.Log)
	if err != nil || old == nil {
		return 0, err
	}
	if old.Rotated {
		return 0, errRotated
	}
	successor, err := c.prepare(caller, &Creation{Parent: old.Parent, Name: r.NewName, Kind: meta.Log, Start: r.Start}, now)
	if err != nil {
		return 0, err
	}
	successor.Lineage = old.Lineage
	successor.Attrs = r.Attrs
	successor.Attrs.Settings.KeepProtectOf(&c.entries[old.Parent].Attrs.Settings)
	successor.Attrs.Atime, successor.Attrs.Mtime, successor.Attrs.Ctime = now, now, now
	successor.Attrs.Xattrs = nil
	if err := c.placeNew(successor, r.Nodes); err != nil {
		return 0, err
	}
	if err := c.checkRoomFor(successor); err != nil {
		return 0, err
	}
	c.LastID++
	return c.begin(Intent{Log: old.ID, Other: successor.ID, Rotate: true}, successor), nil
}

func (c *Catalog) resolve(s *Resolution, now int64, version uint32) {
	i := slices.IndexFunc(c.Intents, func(i Intent) bool { return i.ID == s.Intent })
	if i < 0 {
		return
	}
	intent := c.Intents[i]
	log, other := c.entries[intent.Log], c.entries[intent.Other]
	if intent.Rotate && !s.Done {
		c.drop(other.ID)
	}
	c.Intents = slices.Delete(c.Intents, i, i+1)
	c.mark(intent, 0)
	if !s.Done {
		return
	}
	c.touch(log.Parent, now)
	if intent.Rotate {
		if s.Handover != nil {
			c.link(log.ID, other.ID, s.Handover)
		}
		c.report(log.ID, nil, func() { c.move(log.ID, other.Parent, other.Name, now) })
		c.update(log.ID, func(e *Entry) { e.Rotated = version >= 2 || s.Handover != nil })
		c.move(other.ID, log.Parent, log.Name, now)
		c.reportCreated(other.ID)
		return
	}
	if c.OnDelete != nil {
		c.OnDelete(log)
	}
	unlink := func() {
		if s.Keep {
			c.update(log.ID, func(e *Entry) {
				e.Unlinked = true
				e.ExpiredArchive = s.ExpiredArchive
			})
		} else {
			c.drop(log.ID)
		}
	}
	if other == nil {
		c.report(log.ID, nil, unlink)
		return
	}
	unlink()
	c.report(other.ID, log, func() { c.move(other.ID, log.Parent, log.Name, now) })
}
